import { describe } from "node:test";
import { fileURLToPath } from "node:url";
import type { Stage } from "../../../suite/src/middleware/stage.ts";
import { middlewareSuite, type Part } from "../../../suite/src/middleware/suite.ts";
import { type Edition, testDatabase } from "../support/database.ts";

const service = fileURLToPath(new URL("service.ts", import.meta.url));

interface Extras {
  /** The package of postgres.js to use. Drizzle then runs on that. */
  postgresJs?: string;
  cases?: (stage: Stage) => void;
}

/** Runs those parts of the shared suite on a file of frameworks/ and one of orms/. */
export function suiteOn(framework: string, orm: string, edition: Edition, parts: Part[], { postgresJs, cases }: Extras = {}): void {
  describe(`the middleware on ${framework} and ${[orm, postgresJs].filter(Boolean).join(" over ")}, on the ${edition} edition`, () => {
    const { user, database } = testDatabase(edition).address;
    const argv = [process.execPath, "--import", "tsx", service, framework, orm];
    const stage = middlewareSuite({ argv, env: { PGUSER: user, PGDATABASE: database, POSTGRES_JS: postgresJs } }, parts);
    cases?.(stage);
  });
}
