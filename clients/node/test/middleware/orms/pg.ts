import pg from "pg";
import QueryStream from "pg-query-stream";
import { type Body, copyOn, newPool, orm } from "../orm.ts";

type Db = pg.Pool | pg.PoolClient;

const INSERT = "INSERT INTO work (mark) VALUES ($1)";
const pool = newPool();
// The same database under another name is another one, as far as a client can tell.
const other = newPool({ host: "localhost" });

async function onClient(db: Db, body: Body<pg.PoolClient>): Promise<void> {
  if (!(db instanceof pg.Pool)) return body(db);
  const client = await db.connect();
  await body(client).then(() => client.release(), (error: Error) => {
    client.release(true);
    throw error;
  });
}

async function between(db: Db, [begin, commit, rollback]: [string, string, string], body: Body<Db>): Promise<void> {
  await onClient(db, async (client) => {
    await client.query(begin);
    await body(client).catch(async (error) => {
      await client.query(rollback);
      throw error;
    });
    await client.query(commit);
  });
}

const transaction = (db: Db, body: Body<Db>, level?: string): Promise<void> =>
  between(db, [level ? `BEGIN ISOLATION LEVEL ${level}` : "BEGIN", "COMMIT", "ROLLBACK"], body);

export default orm<Db>({
  source: { pool },
  root: pool,
  write: (db, mark) => db.query(INSERT, [mark]),
  sql: async (db, text) => (await db.query<object>(text)).rows,
  transaction,
  savepoint: (db, body) => between(db, ["SAVEPOINT s", "RELEASE s", "ROLLBACK TO s"], body),
  session: (body) => onClient(pool, body),
  copy: (db, mark) => onClient(db, (client) => copyOn(client, mark)),
  routes: {
    "named-statement": { rows: [""], run: (mark) => pool.query({ name: "write", text: INSERT, values: [mark] }).then(({ command, rowCount }) => [command, rowCount]) },
    "callback": { rows: [""], run: (mark) => new Promise((resolve) => pool.query(INSERT, [mark], (_error, { rowCount }) => resolve(rowCount))) },
    "connect-callback": {
      rows: [""],
      // The pool is full, so the callback comes from another caller's release.
      async run(mark) {
        const busy = Array.from({ length: 5 }, () => pool.query("SELECT pg_sleep(0.05)"));
        await new Promise((resolve) => pool.connect((_error, client, release) => client!.query(INSERT, [mark], () => resolve(release()))));
        await Promise.all(busy);
      },
    },
    "queued-transaction": {
      rows: [""],
      run: (mark) => onClient(pool, async (client) => void (await Promise.all([client.query("BEGIN"), client.query(INSERT, [mark]), client.query("COMMIT")]))),
    },
    "query-stream": {
      rows: [""],
      run: (mark) => onClient(pool, async (client) => void (await client.query(new QueryStream("SELECT suite.write($1)", [mark])).toArray())),
    },
    "own-client": {
      rows: [""],
      async run(mark) {
        const client = new pg.Client();
        await client.connect();
        await client.query(INSERT, [mark]).finally(() => client.end());
      },
    },
    "another-database": { rows: [""], run: (mark) => other.query(INSERT, [mark]).then(({ rowCount }) => rowCount) },
    "another-database-transaction": { rows: [""], run: (mark) => transaction(other, async (db) => void (await db.query(INSERT, [mark]))) },
  },
});
