// A job on the joining pool, in a process whose node-postgres has OpenTelemetry's instrumentation.
import { createRequire } from "node:module";
import { PgInstrumentation } from "@opentelemetry/instrumentation-pg";
import { once } from "idempotency-pg";
import { joining } from "idempotency-pg/joining";
import type pg from "pg";

const instrumentation = new PgInstrumentation({ addSqlCommenterCommentToQueries: true });
// The least of a tracer that gets a comment: its spans have valid ids and do nothing.
const ids = { traceId: "1".repeat(32), spanId: "1".repeat(16), traceFlags: 1 };
const span: object = new Proxy({}, { get: (_target, name) => () => (name === "spanContext" ? ids : span) });
instrumentation.setTracerProvider({ getTracer: () => ({ startSpan: () => span }) } as never);

const pool = new (joining(createRequire(import.meta.url)("pg") as typeof pg).Pool)({ max: 1 });
let commented = false;
const run = () => once(pool, { key: "traced", scope: "" }, async () => {
  const { rows } = await pool.query<{ text: string }>("INSERT INTO work (mark) VALUES ('traced') RETURNING current_query() AS text");
  commented = /'0{2}-1{32}-/.test(rows[0]!.text);
});
console.log(JSON.stringify({ ran: [await run(), await run()], commented }));
await pool.end();
