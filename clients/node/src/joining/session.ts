// What a connection of the application has been told, which its queries must find on the key's connection too.
import type pg from "pg";
import { openings, settingChanges } from "../database/sql-effects.ts";
import { transactionEnd } from "../database/transaction-end.ts";
import type { Call } from "../drivers/pg-call.ts";

/** By name. Null stands for a custom setting that has never been set. */
export type Settings = ReadonlyMap<string, string | null>;

export type Query = (config: pg.QueryConfig) => Promise<pg.QueryResult>;

const READS_CATALOG = /^\s*(?:SHOW\b|SELECT\s+version\(\)|(?:SELECT|WITH)\b[^]*\bpg_type\b)/i;

/** The values come as text whatever parsers the application has installed. */
export async function readSettings(query: Query, names: string[]): Promise<Settings> {
  if (names.length === 0) return new Map();
  const { rows } = await query({
    text: "SELECT name, pg_catalog.current_setting(name, true) AS value FROM pg_catalog.unnest($1::text[]) AS name",
    values: [names],
    types: { getTypeParser: () => String },
  });
  return new Map((rows as { name: string; value: string | null }[]).map(({ name, value }) => [name, value]));
}

export class Session {
  /** Whether it has a real transaction open, which must stay where it is. */
  inTransaction = false;
  private fresh = true;
  private readonly names = new Set<string>();
  private known?: Promise<Settings>;

  /** `startup` is the connection's parameter `options`, such as "-c search_path=shop". */
  constructor(private readonly query: Query, startup = "") {
    for (const [, name] of startup.matchAll(/(?:^|\s)(?:-c\s*|--)([\w.-]+)=/g)) this.names.add(name!.replaceAll("-", "_").toLowerCase());
  }

  /**
   * An ORM sets a new connection up in the context of whichever request made it grow its pool.
   * Such statements belong to the connection, as does any later change of its settings.
   */
  isSetUp({ text, values }: Call): boolean {
    const changes = settingChanges(text, values);
    const onlySets = (opening: string): boolean => /^(?:SET|RESET|SELECT (?:PG_CATALOG \. )?SET_CONFIG) /.test(opening);
    if (changes.length > 0) return changes.every(({ local }) => !local) && openings(text).every(onlySets);
    return (this.fresh &&= READS_CATALOG.test(text));
  }

  /** For each statement that runs on the connection itself. */
  note({ text, values }: Call): void {
    if (transactionEnd(text)) this.inTransaction = false;
    else if (/^\s*(?:BEGIN|START\s+TRANSACTION)\b/i.test(text)) this.inTransaction = true;
    for (const { name, local } of settingChanges(text, values)) {
      if (local) continue;
      this.names.add(name);
      this.known = undefined;
    }
    if (/^\s*(?:RESET|DISCARD)\s+ALL/i.test(text)) this.known = undefined;
  }

  settings(): Promise<Settings> {
    return (this.known ??= readSettings(this.query, [...this.names]).catch((error) => {
      this.known = undefined;
      throw error;
    }));
  }
}
