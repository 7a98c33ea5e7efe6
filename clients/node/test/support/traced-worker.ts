// A job and a request under the middleware, in a process whose node-postgres has OpenTelemetry's instrumentation.
import { createRequire } from "node:module";
import { PgInstrumentation } from "@opentelemetry/instrumentation-pg";
import { once } from "idempotency-pg";
import { idempotency } from "idempotency-pg/fetch";
import type pg from "pg";

const instrumentation = new PgInstrumentation({ addSqlCommenterCommentToQueries: true });
// The least of a tracer that gets a comment: its spans have valid ids and do nothing.
const ids = { traceId: "1".repeat(32), spanId: "1".repeat(16), traceFlags: 1 };
const span: object = new Proxy({}, { get: (_target, name) => () => (name === "spanContext" ? ids : span) });
instrumentation.setTracerProvider({ getTracer: () => ({ startSpan: () => span }) } as never);

const pool = new (createRequire(import.meta.url)("pg") as typeof pg).Pool({ max: 1 });
let commented = false;
const run = () => once(pool, { key: "traced", scope: "" }, async (db) => {
  const { rows } = await db.query<{ text: string }>("INSERT INTO work (mark) VALUES ('traced') RETURNING current_query() AS text");
  commented = /'0{2}-1{32}-/.test(rows[0]!.text);
});
const application = idempotency(async () => {
  await pool.query("INSERT INTO work (mark) VALUES ($1)", ["traced request"]);
  return new Response(null, { status: 500 });
}, { pool, scope: () => "" });
const send = async () => (await application(new Request("http://localhost/", { method: "POST", headers: { "Idempotency-Key": "request" } })))
  .headers.has("Idempotent-Replayed");
console.log(JSON.stringify({ ran: [await run(), await run()], commented, replayed: [await send(), await send()] }));
await pool.end();
