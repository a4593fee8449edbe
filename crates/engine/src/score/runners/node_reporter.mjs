// A reporter for `node --test`: a line of JSON for each result. Node's own JUnit report names no
// file, changes some titles, and does not tell a test from a file that holds none.
import { resolve } from "node:path";

/** @param {AsyncIterable<{ type: string, data: any }>} events */
export default async function* report(events) {
  /** @type {string[]} */
  const titles = [];
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    // A test's result comes after those of the tests inside it.
    const isGroup = titles.length > data.nesting + 1 || data.details?.type === "suite";
    const isFile = data.nesting === 0 && !(data.line > 1 || data.column > 1) && resolve(data.name) === data.file;
    const error = data.details?.error;
    const excuse = [data.skip, data.todo, data.expectFailure].find((mark) => mark !== undefined && mark !== false);
    let outcome = type === "test:pass" ? "pass" : "fail";
    if (excuse !== undefined && (outcome === "pass" || excuse === data.todo)) outcome = "skipped";
    const result = {
      kind: isFile ? "file" : isGroup ? "group" : "test",
      titles: [...titles.slice(0, data.nesting), data.name],
      file: data.file,
      outcome,
      message: String(error?.cause?.message ?? error?.message ?? (typeof excuse === "string" ? excuse : "")),
    };
    yield `${JSON.stringify(result)}\n`;
  }
  yield `${JSON.stringify({ kind: "end" })}\n`;
}
