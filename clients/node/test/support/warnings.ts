import { setImmediate } from "node:timers/promises";

/** The package's warnings while `code` runs. */
export async function warningsOf(code: () => unknown): Promise<string> {
  const messages: string[] = [];
  const listener = ({ name, message }: Error): unknown => name === "IdempotencyWarning" && messages.push(message);
  process.on("warning", listener);
  try {
    await code();
    await setImmediate();
  } finally {
    process.off("warning", listener);
  }
  return messages.join("\n");
}
