// A service under test as a process that can be frozen and killed.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";

export interface Command {
  argv: string[];
  env?: NodeJS.ProcessEnv;
}

export class ServiceProcess {
  url = "";
  /** The end of what it has printed. */
  output = "";
  private child?: ChildProcess;
  private ended?: Promise<unknown>;

  /** Resolves once the process has printed its port. */
  async start(command: Command, variables: NodeJS.ProcessEnv): Promise<this> {
    const [program, ...args] = command.argv;
    const env = { ...process.env, ...command.env, ...variables, NODE_TEST_CONTEXT: undefined };
    const child = (this.child = spawn(program!, args, { env }));
    const kill = (): boolean => child.kill("SIGKILL");
    process.on("exit", kill);
    this.ended = once(child, "close").finally(() => process.off("exit", kill));
    this.url = await new Promise((resolve, reject) => {
      for (const stream of [child.stdout, child.stderr]) {
        stream.setEncoding("utf8").on("data", (text: string) => {
          this.output = (this.output + text).slice(-200_000);
          const [, port] = (!this.url && /^port (\d+)\r?\n/m.exec(this.output)) || [];
          if (port) resolve(`http://127.0.0.1:${port}`);
        });
      }
      this.ended!.then(() => reject(new Error(`the service ended, having printed: ${this.output.slice(-10_000)}`)), reject);
    });
    return this;
  }

  signal(signal: NodeJS.Signals): void {
    this.child?.kill(signal);
  }

  async kill(): Promise<void> {
    this.signal("SIGKILL");
    await this.ended;
  }
}
