// Runs one turn of Cursor's SDK: the prompt comes on standard input, and each message is printed as a line.
// Usage: cursor.mjs SETTINGS_FILE [AGENT_ID]

import { mkdirSync, readFileSync } from "node:fs";
import process from "node:process";
import { text } from "node:stream/consumers";

// Only the sandbox has the SDK, so the type checker is not asked to find it.
const SDK = "@cursor/sdk";
const { Agent, Cursor } = await import(SDK);

/**
 * @typedef {object} Settings
 * @property {string} model
 * @property {string} effort
 * @property {boolean} webSearch
 * @property {Record<string, object>} mcp
 * @property {string} notes The folder that holds the rules.
 */

/** @param {object} message */
function print(message) {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

/**
 * Models name their effort setting differently, so it is found by its values.
 * @param {Settings} settings
 */
async function selectModel({ model, effort }) {
  if (!effort) return { id: model };
  /** @type {{ id: string, aliases?: string[], parameters?: { id: string, values: { value: string }[] }[] }[]} */
  const models = await Cursor.models.list();
  const listed = models.find(({ id, aliases }) => id === model || aliases?.includes(model));
  const parameter = listed?.parameters?.find(({ values }) => values.some(({ value }) => value === effort));
  if (!parameter) throw new Error(`${model} has no effort "${effort}"`);
  return { id: model, params: [{ id: parameter.id, value: effort }] };
}

/**
 * @param {Settings} settings
 * @param {string | undefined} agentId
 */
async function runTurn(settings, agentId) {
  // Over HTTP/2 the SDK ignores the proxy.
  Cursor.configure({ local: { useHttp1ForAgent: true } });
  mkdirSync(settings.notes, { recursive: true });
  const options = {
    apiKey: process.env.CURSOR_API_KEY,
    model: await selectModel(settings),
    mcpServers: settings.mcp,
    disallowedTools: settings.webSearch ? [] : ["webSearch", "webFetch"],
    local: { cwd: process.cwd(), dirs: [settings.notes], settingSources: ["project", "user"] },
  };
  const agent = await (agentId ? Agent.resume(agentId, options) : Agent.create(options));
  print({ type: "session", id: agent.agentId });
  const run = await agent.send(await text(process.stdin));
  for await (const message of run.stream()) print(message);
  print({ ...(await run.wait()), type: "end" });
}

const [settingsFile, agentId] = process.argv.slice(2);
if (settingsFile !== "--probe") {
  try {
    await runTurn(JSON.parse(readFileSync(settingsFile, "utf8")), agentId);
  } catch (error) {
    print({ type: "end", status: "error", error: { message: String(error) } });
    process.exitCode = 1;
  }
  // The SDK keeps connections open, which would hold the process.
  process.stdout.write("", () => process.exit());
}
