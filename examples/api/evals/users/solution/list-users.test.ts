import assert from "node:assert/strict";
import { test } from "node:test";

import { listUsers } from "./list-users.ts";
import { users, type User } from "./users.ts";

test("the pages hold every user once", () => {
  const seen: User[] = [];
  let cursor: string | null = null;
  do {
    const page = listUsers(cursor).body as { items: User[]; next: string | null };
    seen.push(...page.items);
    cursor = page.next;
  } while (cursor);
  assert.deepEqual(seen, users);
});

test("an unknown cursor is refused", () => {
  assert.equal(listUsers("nonsense").status, 400);
});
