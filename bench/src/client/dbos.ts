// DBOS: a workflow with the key as its id.
import { DBOS } from "@dbos-inc/dbos-sdk";
import { KnexDataSource } from "@dbos-inc/knex-datasource";
import { DATABASE, type Payment, socketDirectory } from "../database.ts";
import { type Caller, CONNECTIONS } from "./load.ts";

export function dataSource(url: string): KnexDataSource {
  return new KnexDataSource("payments", {
    client: "pg",
    connection: { connectionString: url },
    pool: { min: CONNECTIONS, max: CONNECTIONS },
  });
}

export async function launch(url: string, payment: Caller): Promise<Caller> {
  const workflow = DBOS.registerWorkflow(payment, { name: "payment" });
  DBOS.setConfig({
    name: "bench",
    systemDatabaseUrl: url,
    runAdminServer: false,
    enableOTLP: false,
    tracingEnabled: false,
    logLevel: "error",
  });
  await DBOS.launch();
  return (key, request) => DBOS.withNextWorkflowID(key, () => workflow(key, request));
}

/** The workflow is one transaction. */
export async function connectDbosCallers(): Promise<Caller[]> {
  const url = `postgresql://postgres@${encodeURIComponent(socketDirectory())}/${DATABASE}`;
  const source = dataSource(url);

  async function pay(key: string, request: object): Promise<Payment | undefined> {
    // The option has the driver prepare the statement.
    const { rows } = await source.client
      .raw<{ rows: { payment: Payment }[] }>("SELECT pay_bare(?, ?) AS payment", [key, JSON.stringify(request)])
      .options({ name: "pay" });
    return rows[0]?.payment;
  }
  const transaction = source.registerTransaction(pay, { name: "pay" });
  const caller = await launch(url, (key, request) => transaction(key, request));
  return Array.from({ length: CONNECTIONS }, () => caller);
}
