const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { ignores: ["src/studio/**"], languageOptions: { globals: globals.node } },
  { files: ["src/studio/**/*.js"], languageOptions: { globals: globals.browser } },
];
