import { after, before, describe } from "node:test";
import { correctionCases } from "../../../suite/src/corrections.ts";
import { httpSuite, transactionCases } from "../../../suite/src/suite.ts";
import { type Feature, target } from "../../../suite/src/visitor.ts";
import type { Address, DriverName } from "./drivers.ts";
import type { FrameworkName } from "./frameworks.ts";
import { startService } from "./service.ts";

/** "all" adds the cases on reading a request to those on transactions. */
type Cases = "all" | "transactions";

export function suiteOn(start: () => ReturnType<typeof startService>, cases: Cases, without: Feature[] = []): void {
  let service: Awaited<ReturnType<typeof startService>>;
  before(async () => (service = await start()));
  after(() => service.close());
  if (cases === "all") httpSuite(() => service.url, without);
  else transactionCases(target(() => service.url, without));
  describe("refusals and options", { concurrency: 4 }, () => correctionCases(target(() => service.url, without)));
}

export function suiteOnStacks(address: Address, stacks: [FrameworkName, DriverName, Cases][]): void {
  for (const [framework, driver, cases] of stacks) {
    describe(`${framework} with ${driver}`, () =>
      suiteOn(() => startService(framework, driver, address), cases, framework === "fetch" ? ["response-object", "raw-target"] : []));
  }
}
