import type { Reply } from "./app.ts";
import { users } from "./users.ts";

const PAGE_SIZE = 20;

export function listUsers(cursor: string | null): Reply {
  const start = cursor === null ? 0 : users.findIndex((user) => `u${user.id}` === cursor);
  if (start < 0) return { status: 400, body: { error: "bad_cursor" } };
  const following = users.at(start + PAGE_SIZE);
  const items = users.slice(start, start + PAGE_SIZE);
  return { status: 200, body: { items, next: following ? `u${following.id}` : null } };
}
