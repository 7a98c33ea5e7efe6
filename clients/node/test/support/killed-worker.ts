// Writes through an application's client inside `once`, says so, and waits to be killed.
import { once } from "idempotency-pg";
import { applications, joiningPool } from "./applications.ts";

const [database, ...marks] = process.argv.slice(2);
const address = { user: database, database, max: 10 };
const pool = joiningPool(address);

for (const mark of marks) {
  const application = await applications[mark]!(pool, address);
  await new Promise<void>((written, failed) => {
    once(pool, { key: mark, scope: "killed", timeoutMs: 180_000 }, async () => {
      await application.write(mark);
      await application.transaction(async (write) => write(mark));
      written();
      await new Promise(() => {});
    }).catch(failed);
  });
}
console.log("written");
