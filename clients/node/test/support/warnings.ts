import { setImmediate as nextTurn } from "node:timers/promises";

/** The messages of the warnings that the process emits during an action. */
export async function warningsDuring(action: () => Promise<unknown>): Promise<string> {
  const messages: string[] = [];
  const listener = ({ message }: Error): number => messages.push(message);
  process.on("warning", listener);
  await action().then(() => nextTurn()).finally(() => process.off("warning", listener));
  return messages.join("\n");
}
