// Puts pay.ts at the command of test_drivers.py.
import { createInterface } from "node:readline";
import pg from "pg";
import { pay } from "../pay.ts";

const client = new pg.Client();
const pool = new pg.Pool({ allowExitOnIdle: true });
await client.connect();

async function obey([command, user = "", key = "", amount]: string[]): Promise<string> {
  switch (command) {
    case "pay": {
      const { outcome, response } = await pay(client, user, key, Number(amount));
      return `${outcome}\t${JSON.stringify(response)}`;
    }
    case "autocommit":
      await pool.query("SELECT idem_begin('autocommit')");
      break;
    case "uncast":
      await client.query("SELECT idem_once('uncast', $1)", [["an array"]]);
      break;
    case "cast":
      await client.query("SELECT idem_once('cast', ttl => $1), idem_release('cast', token => $2)", [
        "1 hour",
        "00000000-0000-0000-0000-000000000000",
      ]);
  }
  return "done";
}

for await (const line of createInterface(process.stdin)) {
  console.log(await obey(line.split("\t")).catch((error: pg.DatabaseError) => `error\t${error.code}`));
}
await client.end();
