// A database for each test file, copied from the one that ./run test-http has loaded.
import { randomBytes } from "node:crypto";
import pg from "pg";
import { until } from "../../../../clients/suite/src/http.ts";

export class Database {
  readonly name = `shop_${randomBytes(6).toString("hex")}`;
  readonly pool = new pg.Pool({ database: this.name, allowExitOnIdle: true });

  async create(): Promise<this> {
    const admin = new pg.Client();
    await admin.connect();
    await admin.query(`CREATE DATABASE ${this.name} TEMPLATE shop`);
    await admin.end();
    return this;
  }

  async value<T>(sql: string, ...values: unknown[]): Promise<T> {
    const { rows } = await this.pool.query<[T]>({ text: sql, values, rowMode: "array" });
    return rows[0]![0];
  }

  count(from: string, ...values: unknown[]): Promise<number> {
    return this.value(`SELECT count(*)::integer FROM ${from}`, ...values);
  }

  untilKeyIs(outcome: string, key: string): Promise<void> {
    const query = "SELECT outcome = $1 FROM idem_lookup($2, scope => 'alice')";
    return until(`${key} is ${outcome}`, () => this.value<boolean>(query, outcome, key));
  }

  /** Payments that start meanwhile stop halfway, between the charge and the insert. */
  async whileStalled<T>(action: (untilOneStalls: () => Promise<void>) => Promise<T>, table = "payments"): Promise<T> {
    const waiters = `pg_locks WHERE NOT granted AND relation = '${table}'::regclass
                     AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;
    const blocker = await this.pool.connect();
    await blocker.query(`BEGIN; LOCK ${table} IN SHARE MODE`);
    try {
      return await action(() => until("a payment stalls", async () => (await this.count(waiters)) > 0));
    } finally {
      await blocker.query("ROLLBACK");
      blocker.release();
    }
  }
}
