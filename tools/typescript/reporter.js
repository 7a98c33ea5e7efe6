// The spec reporter of node:test, without the thousands of nested tests that pass, and with a last
// line that tells what was skipped. Under CI an unexpected skip fails the run.
import process from "node:process";
import { Readable } from "node:stream";
import { spec } from "node:test/reporters";

/** A case of the shared suite that needs what a framework does not have. */
const EXPECTED_SKIP = /\(the service has no .+\)$/;

async function* withoutNestedPasses(events, skipped) {
  for await (const event of events) {
    if (event.type === "test:start") continue;
    if (event.type === "test:pass") {
      const { name, nesting, skip } = event.data;
      if (skip) skipped.add(`${name} (${skip === true ? "no reason given" : skip})`);
      if (nesting > 1) continue;
    }
    yield event;
  }
}

export default async function* report(events) {
  const skipped = new Set();
  yield* Readable.from(withoutNestedPasses(events, skipped)).pipe(new spec());
  yield `== skipped: ${[...skipped].join("; ") || "nothing"}\n`;
  if (process.env.CI && ![...skipped].every((skip) => EXPECTED_SKIP.test(skip))) process.exitCode = 1;
}
