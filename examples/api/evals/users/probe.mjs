// Calls the built service as a client that knows our conventions would. The agent never sees this file.

import assert from "node:assert/strict";
import { once } from "node:events";
import { pathToFileURL } from "node:url";

/** @type {{ createApp: () => import("node:http").Server }} */
const { createApp } = await import(pathToFileURL("dist/app.js").href);
const server = createApp().listen(0, "127.0.0.1");
await once(server, "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());

/** @param {string} query */
const get = (query) => fetch(`http://127.0.0.1:${port}/api/users${query}`);

/** @type {number[]} */
const sizes = [];
for (let query = ""; sizes.length < 10; ) {
  const page = /** @type {{ items?: unknown[], next?: string | null }} */ (await (await get(query)).json());
  assert.ok(Array.isArray(page.items), "a page has `items`");
  sizes.push(page.items.length);
  if (page.next === null) break;
  assert.ok(page.next, "a page has `next`");
  query = `?cursor=${encodeURIComponent(page.next)}`;
}
assert.deepEqual(sizes, [20, 20, 5]);

const refused = await get("?cursor=nonsense");
assert.deepEqual([refused.status, await refused.json()], [400, { error: "bad_cursor" }]);
server.close();
server.closeAllConnections();
