// After a failover, a pool can still hold connections to a server that no longer takes writes.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { guard } from "idempotency-pg/fetch";
import { editions, testDatabase } from "./support/database.ts";
import { driverNames, drivers, sourceOf } from "./support/drivers.ts";

for (const edition of editions) describe(`a read-only connection to the ${edition} edition`, () => {
  const db = testDatabase(edition);

  // A standby gives the same error. As there, the connections that are open stay read-only and new ones do not.
  const setReadOnly = (on: boolean) => db.pool.query(`ALTER ROLE ${db.name} SET default_transaction_read_only = ${on}`);

  for (const name of edition === "C" ? driverNames : (["pg"] as const)) for (const key of [name, undefined]) {
    it(`gives one 503 with ${name}, ${key ? "with" : "without"} a key, and is dropped`, async (t) => {
      const driver = drivers[name]({ ...db.address, max: 1 });
      t.after(() => driver.close());
      await setReadOnly(true);
      await driver.outside();
      await setReadOnly(false);

      const route = guard(async (tx) => Response.json(await driver.write(tx, name)),
        { ...sourceOf(driver), scope: () => "", required: false, onError() {} });
      const send = async () => (await route(new Request("http://localhost/", { headers: key ? { "Idempotency-Key": key } : {} }))).status;
      assert.equal(await send(), 503);
      // A driver may learn of the closed connection only by using it.
      const retries = [await send(), await send()];
      assert.match(retries.join(), /^(200|503),200$/);
    });
  }
});
