// For every package in the repository: check_typescript in tools/lib/node.sh runs it from there.
import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

// The runner of node:test awaits these itself.
const testCalls = { from: "package", package: "node:test", name: ["describe", "it", "suite", "test"] };

export default defineConfig(globalIgnores(["**/dist/", "**/generated/", "**/.next/"]), js.configs.recommended, {
  files: ["**/*.ts", "**/*.mts"],
  extends: [typescript.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: process.cwd() } },
  rules: {
    eqeqeq: "error",
    "@typescript-eslint/no-floating-promises": ["error", { allowForKnownSafeCalls: [testCalls] }],
  },
});
