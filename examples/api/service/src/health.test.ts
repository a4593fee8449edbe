import assert from "node:assert/strict";
import { test } from "node:test";

import { route } from "./app.ts";

test("reports its health", () => {
  assert.deepEqual(route(new URL("http://localhost/api/health")), { status: 200, body: { ok: true } });
});
