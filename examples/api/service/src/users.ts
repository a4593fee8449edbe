export interface User {
  id: number;
  handle: string;
}

export const users: User[] = Array.from({ length: 45 }, (_, index) => ({ id: index + 1, handle: `user${index + 1}` }));
