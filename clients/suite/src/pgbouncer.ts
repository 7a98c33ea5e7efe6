// PgBouncer in transaction mode, on a socket in a folder of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { until } from "./http.ts";

export interface Address {
  host: string;
  port: number;
  user: string;
  database: string;
}

export async function startPgBouncer(server: Address): Promise<{ address: Address; stop: () => Promise<void> }> {
  const folder = mkdtempSync(join(tmpdir(), "pgbouncer-"));
  const [settings, users] = [join(folder, "settings.ini"), join(folder, "users")];
  writeFileSync(users, `"${server.user}" ""\n`);
  writeFileSync(settings, `
    [databases]
    ${server.database} = host=${server.host} port=${server.port}
    [pgbouncer]
    unix_socket_dir = ${folder}
    listen_port = ${server.port}
    auth_type = trust
    auth_file = ${users}
    pool_mode = transaction
    default_pool_size = 8
    max_client_conn = 500
    ignore_startup_parameters = extra_float_digits
  `);
  // PgBouncer refuses to run as root.
  const root = process.getuid?.() === 0;
  if (root) chmodSync(folder, 0o1777);
  const bouncer = spawn("pgbouncer", ["--quiet", ...(root ? ["--user", "nobody"] : []), settings], { stdio: ["ignore", "ignore", "inherit"] });
  const closed = once(bouncer, "close").finally(() => rmSync(folder, { recursive: true }));
  await once(bouncer, "spawn");
  await until("PgBouncer listens", () => {
    if (bouncer.exitCode !== null) throw new Error("PgBouncer did not start");
    return existsSync(join(folder, `.s.PGSQL.${server.port}`));
  });
  return {
    address: { ...server, host: folder },
    async stop() {
      bouncer.kill("SIGKILL");
      await closed;
    },
  };
}
