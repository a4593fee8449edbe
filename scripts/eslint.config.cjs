const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { ignores: ["crates/report/src/html/**"], languageOptions: { globals: globals.node } },
  { files: ["crates/report/src/html/**/*.js"], languageOptions: { globals: globals.browser } },
];
