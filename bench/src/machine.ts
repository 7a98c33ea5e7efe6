// The hardware line.
import os from "node:os";
import { selectRow, withConnection } from "./database.ts";

export async function describeMachine(): Promise<string> {
  const { version, buffers } = await withConnection(
    (db) =>
      selectRow<{ version: string; buffers: string }>(
        db,
        "SELECT split_part(version(), ' ', 2) AS version, current_setting('shared_buffers') AS buffers",
      ),
    "postgres",
  );
  const memory = Math.round(os.totalmem() / 2 ** 30);
  return (
    `${os.availableParallelism()} cores of ${os.cpus()[0]?.model ?? "an unknown CPU"}, ${memory} GB of memory, ` +
    `${os.type()} on ${os.machine()}. PostgreSQL ${version} with ${buffers} of shared buffers, ` +
    `Node.js ${process.versions.node}.`
  );
}
