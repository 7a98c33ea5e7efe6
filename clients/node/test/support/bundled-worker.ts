// For a bundler. It uses postgres.js, because node-postgres itself needs require().
import { once } from "idempotency-pg";
import { guard } from "idempotency-pg/fetch";
import { fromPostgres } from "idempotency-pg/postgres";
import postgres from "postgres";

const sql = postgres();
const database = fromPostgres(sql);
await once(database, { key: "bundled", scope: "" }, () => {});
const name = await once(database, { key: "bundled", scope: "", request: 1 }, () => {}).catch((error: Error) => error.name);

// Each request gets another boundary, so a replay shows that the parts were read.
const route = guard(() => new Response(), { database, scope: () => "bundled" });
const body = new FormData();
body.set("a", "1");
const replayed = async () =>
  (await route(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "k" }, body }))).headers.get("idempotent-replayed");
console.log(name, await replayed(), await replayed());
await sql.end();
