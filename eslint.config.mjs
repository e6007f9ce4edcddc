import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig(
  globalIgnores(["fixtures/", ".venv*/", "build/", "dist/"]),
  js.configs.recommended,
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
  {
    files: ["runner_source/node/*.js"],
    languageOptions: {
      ecmaVersion: 2022, // Node 18
      sourceType: "script",
      // All that `main.js` gives the modules in its realm: no `Buffer`, `console` or timers.
      globals: {
        module: "readonly",
        process: "readonly",
        programGlobals: "readonly",
        require: "readonly",
      },
    },
    rules: { strict: ["error", "global"] },
  },
  { files: ["runner_source/node/main.js"], languageOptions: { globals: globals.node } },
);
