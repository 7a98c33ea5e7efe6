#!/usr/bin/env node
import { INSTALLER } from "./installer.generated.ts";

if (process.argv.slice(2).join(" ") === "sql") {
  process.stdout.write(INSTALLER);
} else {
  console.error("usage: idempotency-pg sql\nPrints the script that installs or upgrades the SQL functions, for a migration.");
  process.exitCode = 2;
}
