import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe } from "node:test";
import { until } from "../../suite/src/http.ts";
import { testDatabase } from "./support/database.ts";
import { suiteOnStacks } from "./support/matrix.ts";

describe("the shared suite through PgBouncer in transaction mode", () => {
  const db = testDatabase("C");
  const folder = process.env.PGHOST!;
  // It only names a socket in the cluster's folder.
  const port = 10_000 + (process.pid % 50_000);
  let stop: () => Promise<unknown>;

  before(async () => {
    const [settings, users] = [join(folder, `${db.name}.ini`), join(folder, `${db.name}.users`)];
    writeFileSync(users, `"${db.name}" ""\n`);
    writeFileSync(settings, `
      [databases]
      ${db.name} = host=${folder} port=${process.env.PGPORT}
      [pgbouncer]
      unix_socket_dir = ${folder}
      listen_port = ${port}
      auth_type = trust
      auth_file = ${users}
      pool_mode = transaction
      default_pool_size = 8
    `);
    // PgBouncer refuses to run as root.
    const user = process.getuid?.() === 0 ? ["--user", "nobody"] : [];
    const bouncer = spawn("pgbouncer", ["--quiet", ...user, settings], { stdio: ["ignore", "ignore", "inherit"] });
    const closed = once(bouncer, "close");
    stop = () => (bouncer.kill("SIGKILL"), closed);
    await until("PgBouncer listens", () => existsSync(join(folder, `.s.PGSQL.${port}`)));
  });
  after(() => stop());

  // Drizzle and Knex send the guard's statements as node-postgres or postgres.js does.
  suiteOnStacks({ ...db.address, port, pooled: true }, [
    ["express", "pg", "transactions"],
    ["fastify", "pg-pipeline", "transactions"],
    ["fetch", "postgres", "transactions"],
    ["express", "postgres3", "transactions"],
    ["hono", "kysely", "transactions"],
    ["fastify", "prisma", "transactions"],
  ]);
});
