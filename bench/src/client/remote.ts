// The driver's handle on a process.ts.
import { fork } from "node:child_process";
import { once } from "node:events";
import type { Load } from "./load.ts";
import type { Order } from "./process.ts";

export interface Remote {
  send(order: Order): Promise<Load>;
  stop(): Promise<void>;
}

export async function startRemote(contender: string): Promise<Remote> {
  const child = fork(new URL("process.ts", import.meta.url), [contender]);
  const ended = once(child, "exit");

  async function answer(): Promise<unknown> {
    const failure = ended.then(() => Promise.reject(new Error(`the client of ${contender} failed`)));
    const [message] = (await Promise.race([once(child, "message"), failure])) as unknown[];
    return message;
  }

  await answer();
  return {
    async send(order) {
      child.send(order);
      return (await answer()) as Load;
    },
    async stop() {
      child.disconnect();
      await ended;
    },
  };
}
