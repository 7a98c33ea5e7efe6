import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { it } from "node:test";
import { fileURLToPath } from "node:url";

const source = fileURLToPath(new URL("../src", import.meta.url));
const files = readdirSync(source, { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".ts"));
const imports = new Map(files.map((path) => [
  path,
  [...readFileSync(join(source, path), "utf8").matchAll(/from "(\.[^"]+)"/g)].map(([, target]) => join(dirname(path), target!)),
]));

it("no file imports itself through others, even for a type", () => {
  const clear = new Set<string>();
  function visit(path: string, way: string[]): void {
    assert.ok(!way.includes(path), [...way, path].join(" > "));
    if (!clear.has(path)) for (const target of imports.get(path)!) visit(target, [...way, path]);
    clear.add(path);
  }
  for (const path of files) visit(path, []);
});

it("no folder imports from one above it", () => {
  const level = (path: string): number => ["database", "drivers", "lease", "http", "jobs", "frameworks"].indexOf(dirname(path));
  for (const [path, targets] of imports) {
    for (const target of level(path) < 0 ? [] : targets) assert.ok(level(target) <= level(path), `${path} > ${target}`);
  }
});
