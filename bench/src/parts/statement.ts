// idem_insert and idem_call from a Node.js client, beside a hand-written function of the same edition.
import type pg from "pg";
import { after, type Caller, CONNECTIONS, type Load, sendFresh } from "../client/load.ts";
import { connect, DATABASES, type Edition, expectPayments, REQUEST, withDatabase } from "../database.ts";
import { withSpread } from "../output/format.ts";
import { joinReports, type Report } from "../output/report.ts";
import { takeTurns } from "../rounds.ts";
import type { Sizes } from "../sizes.ts";
import { over } from "../statistics.ts";

export const title = "One statement";

const CALLS = {
  "by hand": "by_hand($1, $2)",
  idem_insert: "idem_insert($1, 'payments', $2)",
  idem_call: "idem_call($1, 'add_payment', $2)",
};

type Contender = keyof typeof CALLS;

const CONTENDERS = Object.keys(CALLS) as Contender[];
const GUARDS = ["idem_insert", "idem_call"] as const;
const ROW = { account: REQUEST.account, amount: REQUEST.amount };

function callerOf(db: pg.Client, name: Contender): Caller {
  const text = `SELECT response FROM ${CALLS[name]}`;
  return async (key) => {
    const { rows } = await db.query<{ response: { id: number } }>({ name, text, values: [key, ROW] });
    return rows[0] && { payment_id: rows[0].response.id };
  };
}

async function measure(db: pg.Client, edition: Edition, { rounds, seconds }: Sizes["client"]): Promise<Report> {
  const connections = await Promise.all(Array.from({ length: CONNECTIONS }, () => connect(DATABASES[edition])));

  async function turn(name: Contender): Promise<number> {
    const callers = connections.map((connection) => callerOf(connection, name));
    const load = await expectPayments<Load>(
      db,
      name,
      ({ latencies }) => latencies.length,
      () => sendFresh(callers, after(seconds)),
    );
    return load.latencies.length / load.seconds;
  }

  await takeTurns("warming up", Math.ceil(rounds / 12), CONTENDERS, turn);
  const rates = await takeTurns(`rounds on the ${edition} edition`, rounds, CONTENDERS, turn);
  await Promise.all(connections.map((connection) => connection.end()));

  const ratio = (name: Contender): number[] => over(rates[name], rates["by hand"]);
  return {
    tables: [
      [
        [edition === "c" ? "C edition" : "Portable edition", "New requests a second", "Over by hand"],
        ["by hand", withSpread(rates["by hand"]), ""],
        ...GUARDS.map((name) => [name, withSpread(rates[name]), withSpread(ratio(name), 2)]),
      ],
    ],
    figures: GUARDS.map((name) => ({
      name: `${name} over by hand, ${edition}`,
      series: ratio(name),
      target: ["at least", edition === "portable" ? 0.66 : 0.75],
      isInTable: true,
    })),
  };
}

export async function run({ client: size }: Sizes): Promise<Report> {
  const reports = [];
  for (const edition of ["c", "portable"] as const) {
    reports.push(await withDatabase(["statement.sql"], (db) => measure(db, edition, size), edition));
  }
  return joinReports(reports);
}
