// Run from the repository root: tests/node_modules/.bin/eslint -c tests/eslint.config.mjs .
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["build/", "tests/fixtures/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-throw-literal": "error",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: ["reporter/**"], languageOptions: { globals: globals.browser } },
  // Tests hold functions that run inside the page.
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
