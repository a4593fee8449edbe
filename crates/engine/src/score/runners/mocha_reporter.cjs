// Writes Mocha's results in the form of jest's report. Mocha's own JSON can go to a file only since version 9.
const fs = require("node:fs");

/** @typedef {{ file?: string, parent?: { file?: string }, titlePath(): string[] }} Test */

class Reporter {
  /** @param {{ on(event: string, listener: (test: Test, error?: Error) => void): void }} runner */
  constructor(runner) {
    /** @type {{ name: string, assertionResults: object[] }[]} */
    const testResults = [];
    for (const [event, status] of Object.entries({ pass: "passed", fail: "failed", pending: "pending" })) {
      runner.on(event, (test, error) => {
        const ancestorTitles = test.titlePath();
        const failureMessages = error ? [String(error.message)] : [];
        // A hook that fails is reported as a test, and may have no file of its own.
        const name = test.file ?? test.parent?.file ?? "";
        testResults.push({ name, assertionResults: [{ ancestorTitles, status, failureMessages }] });
        if (error) console.log(`${ancestorTitles.join(" > ")}\n${error.stack}`);
      });
    }
    runner.on("end", () => fs.writeFileSync(`${__dirname}/report`, JSON.stringify({ testResults })));
  }
}

module.exports = Reporter;
