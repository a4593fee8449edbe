import { createServer, type Server } from "node:http";

import { listUsers } from "./list-users.ts";

export interface Reply {
  status: number;
  body: unknown;
}

export function route(url: URL): Reply {
  if (url.pathname === "/api/health") return { status: 200, body: { ok: true } };
  if (url.pathname === "/api/users") return listUsers(url.searchParams.get("cursor"));
  return { status: 404, body: { error: "not_found" } };
}

export function createApp(): Server {
  return createServer((request, response) => {
    const { status, body } = route(new URL(request.url ?? "/", "http://localhost"));
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
}
