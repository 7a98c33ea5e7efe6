// The middleware's rule: a first attempt does exactly what it does without the middleware.
import assert from "node:assert/strict";
import { describe } from "node:test";
import { assertFirst, assertReplay, type Call, type Reply } from "../http.ts";
import { attempt, insert, type Level, session, sql, status, type Step, THROW, transaction, write } from "./script.ts";
import { LEASE_MS, type Role, type Stage } from "./stage.ts";
import { results, User } from "./user.ts";

interface Tools {
  /** A step that notes which rows another connection sees. */
  look: Step;
  /** Steps that each wait for a second visit, to put two parallel lists in order. */
  meet: [Step, Step, Step];
}

/** A script, and what it does without the middleware. */
interface Case {
  script: (mark: string, tools: Tools) => Step[];
  rows: string[];
  /** By default the script runs to its end. Null is for a case on which the stacks differ. */
  status?: number | null;
  results?: string[];
  seen?: string[][];
  needs?: string[];
}

/** Only a spent key replays this status, so a commit that the middleware missed shows as a second row. */
const TRY_AGAIN = 503;

const DUPLICATE = sql("INSERT INTO taken VALUES (1)");
const ORPHAN = sql("INSERT INTO suite.child VALUES (2)");
const TENANT = sql("SELECT coalesce(current_setting('suite.tenant', true), '')");
const ISOLATION = sql("SELECT current_setting('transaction_isolation')");
const count = (mark: string): Step => sql(`SELECT CAST(count(*) AS text) FROM work WHERE mark = '${mark}'`);
const at = (level: Level, ...steps: Step[]): Step => ["transaction", steps, level];

const inTransactions: Record<string, Case> = {
  "a transaction": { script: (m) => [transaction(write(m), count(m))], rows: [""], results: ["1"] },
  "a write outside a transaction": { script: (m, { look }) => [write(m), look], rows: [""], seen: [[""]] },
  "a read, and then two transactions": {
    script: (m, { look }) => [count(m), transaction(write(m), look), look, transaction(write(`${m}-second`)), look],
    rows: ["", "-second"], results: ["0"], seen: [[], [""], ["", "-second"]],
  },
  "a transaction that fails after another has committed": {
    script: (m) => [transaction(write(m)), transaction(write(`${m}-undone`), THROW)], rows: [""], status: 500,
  },
  "a transaction that commits after another has failed": {
    script: (m) => [attempt(transaction(write(`${m}-undone`), DUPLICATE)), transaction(write(m))], rows: [""], results: ["23505"],
  },
  "a transaction that only fails": { script: (m) => [transaction(write(m), THROW)], rows: [], status: 500 },
  "a wrong PIN that is recorded before a thrown 401": { script: (m) => [write(m), ["throw", 401]], rows: [""], status: 401 },
  "a caught unique violation": { script: (m) => [attempt(DUPLICATE), write(m)], rows: [""], results: ["23505"] },
  "a unique violation that is caught at a savepoint": {
    script: (m) => [transaction(write(m), attempt(transaction(write(`${m}-undone`), DUPLICATE)), transaction(write(`${m}-kept`)))],
    rows: ["", "-kept"], results: ["23505"], needs: ["savepoint"],
  },
  "a savepoint that is released before a rollback": {
    script: (m) => [transaction(transaction(write(m)), THROW)], rows: [], status: 500, needs: ["savepoint"],
  },
  "the commit of a transaction that has failed": { script: (m) => [transaction(write(m), attempt(DUPLICATE))], rows: [], status: null },
  "a deferred constraint that is caught": {
    script: (m) => [attempt(transaction(write(`${m}-undone`), ORPHAN)), attempt(ORPHAN), write(m)], rows: [""], results: ["23503", "23503"],
  },
  "a write inside SELECT f()": { script: (m) => [sql(`SELECT suite.write('${m}')`)], rows: [""], results: ["written"] },
  "a write inside SELECT f() in a transaction": { script: (m) => [transaction(sql(`SELECT suite.write('${m}')`))], rows: [""], results: ["written"] },
  "a write inside WITH": { script: (m) => [sql(`WITH w AS (${insert(m)} RETURNING 1) SELECT 'done' FROM w`)], rows: [""], results: ["done"] },
  "a read-only transaction": {
    script: (m) => [transaction(sql("SET TRANSACTION READ ONLY"), count(m)), attempt(transaction(sql("SET TRANSACTION READ ONLY"), write(m))), write(m)],
    rows: [""], results: ["0", "25006"],
  },
  "SET LOCAL ROLE": {
    script: (m) => [transaction(sql("SET LOCAL ROLE pg_database_owner"), write(m), sql("SELECT CAST(current_user AS text)"))],
    rows: [""], results: ["pg_database_owner"],
  },
  "a tenant's search_path": {
    script: (m) => [transaction(sql("SET LOCAL search_path = suite"), sql(`SELECT write('${m}')`))], rows: [""], results: ["written"],
  },
  "a tenant's setting that ends with its transaction": {
    script: (m) => [transaction(sql("SELECT set_config('suite.tenant', 'one', true)"), write(m), TENANT), TENANT],
    rows: [""], results: ["one", "one", ""],
  },
  "a time limit": {
    script: (m) => [attempt(transaction(write(`${m}-undone`), sql("SET LOCAL statement_timeout = 500"), sql("SELECT 'slept' FROM pg_sleep(100)"))), write(m)],
    rows: [""], results: ["57014"],
  },
  "a transaction that fails and is caught, beside a parallel insert": {
    script: (m, { meet: [begun, written] }) =>
      [["parallel", [attempt(transaction(write(`${m}-undone`), begun, written, DUPLICATE))], [begun, write(m), written]]],
    rows: [""], results: ["23505"],
  },
  "parallel transactions": {
    script: (m, { meet: [both] }) => [["parallel", [transaction(write(m), both)], [transaction(write(`${m}-other`), both)]]],
    rows: ["", "-other"],
  },
  "parallel writes in one transaction": {
    script: (m) => [transaction(["parallel", [write(m)], [write(`${m}-other`)]])], rows: ["", "-other"], needs: ["shared-transaction"],
  },
  "parallel transactions at REPEATABLE READ": {
    script: (m, { meet: [both] }) => [["parallel", [at("repeatable read", write(m), both)], [at("repeatable read", write(`${m}-other`), both)]]],
    rows: ["", "-other"],
  },
  "a commit while an older snapshot is open": {
    script: (m, { meet: [begun, written] }) =>
      [["parallel", [at("repeatable read", write(m), begun, written, count(`${m}-other`))], [begun, write(`${m}-other`), written]]],
    rows: ["", "-other"], results: ["0"],
  },
  "a transaction at REPEATABLE READ that outlasts the lease": {
    script: (m) => [at("repeatable read", ISOLATION, sql(`SELECT 'slept' FROM pg_sleep(${LEASE_MS / 1000})`), write(m))],
    rows: [""], results: ["repeatable read", "slept"],
  },
  "a streamed response that writes": { script: (m) => [["stream", [write(m)]]], rows: [""] },
};

const onSessions: Record<string, Case> = {
  "an advisory lock around a transaction": {
    script: (m, { look }) => [session(
      sql(`SELECT 'locked' FROM pg_advisory_lock(hashtext('${m}'))`), transaction(write(m)),
      sql(`SELECT CAST(pg_advisory_unlock(hashtext('${m}')) AS text)`), look,
    )],
    rows: [""], results: ["locked", "true"], seen: [[""]],
  },
  "a tenant's setting that is reset after a failure": {
    script: (m) => [session(sql("SET suite.tenant = 'one'"), write(m), attempt(transaction(TENANT, DUPLICATE)), TENANT, sql("RESET suite.tenant"), TENANT)],
    rows: [""], results: ["one", "23505", "one", ""],
  },
  "a temporary table": {
    script: (m) => [session(
      sql("CREATE TEMPORARY TABLE draft (mark text) ON COMMIT DELETE ROWS"),
      transaction(sql(`INSERT INTO draft VALUES ('${m}')`), sql("INSERT INTO work (mark) TABLE draft")),
      sql("SELECT CAST(count(*) AS text) FROM draft"), sql("DROP TABLE draft"),
    )],
    rows: [""], results: ["0"],
  },
  "a prepared statement": {
    script: (m) => [session(sql(`PREPARE "${m}" AS ${insert(m)}`), sql(`EXECUTE "${m}"`), sql(`DEALLOCATE "${m}"`))], rows: [""], needs: ["autocommit"],
  },
  "a cursor that outlives its transaction": {
    script: (m) => [session(sql(`DECLARE c CURSOR WITH HOLD FOR SELECT suite.write('${m}')`), sql("FETCH c"), sql("CLOSE c"))],
    rows: [""], results: ["written"], needs: ["autocommit"],
  },
};

/** Statements whose commit is hard to follow. */
const unusual: Record<string, Case> = {
  "COPY": { script: (m) => [["copy", m]], rows: [""] },
  "COPY in a transaction": { script: (m) => [attempt(transaction(["copy", `${m}-undone`], DUPLICATE)), transaction(["copy", m])], rows: [""], results: ["23505"] },
  "a procedure that commits": { script: (m) => [attempt(sql(`CALL suite.write_and_fail('${m}')`))], rows: [""], results: ["P0001"], needs: ["autocommit"] },
  "VACUUM": { script: (m) => [sql("VACUUM taken"), write(m)], rows: [""], needs: ["autocommit"] },
  "several statements in one string": { script: (m) => [sql(`${insert(m)}; ${insert(`${m}-second`)}`)], rows: ["", "-second"], needs: ["several-statements"] },
  "a string that commits, and then fails": {
    script: (m) => [attempt(sql(`BEGIN; ${insert(m)}; COMMIT; ${insert(`${m}-undone`)}; INSERT INTO taken VALUES (1)`))],
    rows: [""], results: ["23505"], needs: ["several-statements", "autocommit"],
  },
  "a statement that ends in a semicolon and a comment": { script: (m) => [sql(`/* first; */ ${insert(m)}; -- COMMIT`)], rows: [""] },
  ...Object.fromEntries([["BEGIN", "COMMIT"], ["start transaction", "/* done */ end work;"]].map(([begin, end]): [string, Case] => [
    `${begin} and ${end} as text`,
    {
      script: (m, { look }) => [session(sql(begin!), sql(insert(`${m}-undone`)), sql("ROLLBACK"), sql(begin!), sql(insert(m)), look, sql(end!), look)],
      rows: [""], seen: [[], [""]], needs: ["autocommit"],
    },
  ])),
  "COMMIT AND CHAIN": {
    script: (m) => [session(sql("BEGIN"), sql(insert(m)), sql("COMMIT AND CHAIN"), sql(insert(`${m}-undone`)), sql("ROLLBACK"))],
    rows: [""], needs: ["autocommit"],
  },
};

/** These would be in one another's way. */
const serializable: Record<string, Case> = {
  "SERIALIZABLE": { script: (m) => [at("serializable", ISOLATION, count(m), write(m))], rows: [""], results: ["serializable", "0"] },
  "two withdrawals at SERIALIZABLE, of which one fails": {
    script: (m, { meet: [read, written, committed] }) => [["parallel",
      [at("serializable", count(m), read, write(m), written), committed],
      [attempt(at("serializable", count(m), read, write(m), written, committed))],
    ]],
    rows: [""], results: ["0", "0", "40001"],
  },
};

/** Gives the reply without the middleware, after checking that it is the same with it. */
async function compare(stage: Stage, role: Role, expected: Omit<Case, "script">, script: Case["script"], request?: Call): Promise<Reply> {
  async function firstAttempt(on: Role) {
    const user = new User(stage, on);
    const seen: string[][] = [];
    const meeting = (): Step => stage.gate(2).step;
    const look = stage.visit(async () => seen.push(await user.rows()));
    const steps = [status(TRY_AGAIN), ...script(user.mark, { look, meet: [meeting(), meeting(), meeting()] })];
    const reply = await user.send(steps, request);
    const body = reply.body.toString().replaceAll(user.mark, "MARK");
    const effects = { status: reply.status, type: reply.headers["content-type"], body, rows: await user.rows(), seen: [...seen] };
    return { user, reply, effects, retry: () => user.send(steps, request) };
  }

  const plain = await firstAttempt("off");
  const { status: code = TRY_AGAIN, rows, seen = [] } = expected;
  assert.deepEqual(plain.effects, { ...plain.effects, status: code ?? plain.reply.status, rows: [...rows].sort(), seen }, "even without the middleware: " + JSON.stringify(plain.effects));
  if (expected.results) assert.deepEqual(results(plain.reply), expected.results);

  const guarded = await firstAttempt(role);
  assert.deepEqual(guarded.effects, plain.effects);
  assertFirst(guarded.reply, plain.reply.status);
  const again = await guarded.retry();
  assert.deepEqual(await guarded.user.rows(), plain.effects.rows, "the retry wrote");
  if (rows.length > 0 || plain.reply.status < 400) assertReplay(again, guarded.reply);
  else assert.equal(again.status, plain.reply.status);
  return plain.reply;
}

function declare(stage: Stage, role: Role, cases: Record<string, Case>): void {
  for (const [title, each] of Object.entries(cases)) stage.test(title, () => compare(stage, role, each, each.script), each.needs);
}

export function comparisonCases(stage: Stage): void {
  // A case takes two connections at most, so four cannot starve a pool of five.
  describe("scripts", { concurrency: 4 }, () => declare(stage, "on", { ...inTransactions, ...onSessions, ...unusual }));
  declare(stage, "on", serializable);

  stage.test("the service's own routes", async (t) => {
    for (const [path, expected] of Object.entries(stage.routes)) {
      await t.test(path, async () => void (await compare(stage, "on", expected, () => [], { path })));
    }
  });
}

/** A pooler in transaction mode has no sessions. */
export function pooledComparisonCases(stage: Stage): void {
  describe("scripts", { concurrency: 3 }, () => declare(stage, "pooled", inTransactions));
}
