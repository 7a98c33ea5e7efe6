// The service and Redis, as real processes that a test can kill.
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { createClient } from "@redis/client";

const running = new Set<ChildProcess>();
process.on("exit", () => running.forEach((child) => child.kill("SIGKILL")));

export class Process {
  output = "";
  private readonly child: ChildProcess & { stdout: Readable; stderr: Readable };
  private readonly closed: Promise<unknown>;

  constructor(command: string, args: string[], env: NodeJS.ProcessEnv = {}) {
    this.child = spawn(command, args, { env: { ...process.env, ...env } });
    this.closed = once(this.child, "close");
    running.add(this.child);
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => (this.output += text));
    }
  }

  /** Waits for output that matches. */
  printed(pattern: RegExp): Promise<RegExpExecArray> {
    return new Promise((resolve, reject) => {
      this.child.stdout.on("data", () => {
        const match = pattern.exec(this.output);
        if (match) resolve(match);
      });
      this.closed.then(() => reject(new Error(`it ended, having printed: ${this.output}`)), reject);
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.child.kill(signal);
  }

  async kill(signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    this.signal(signal);
    await this.closed;
  }
}

export class Service {
  url = "";
  process!: Process;

  constructor(private readonly env: NodeJS.ProcessEnv) {}

  async start(): Promise<this> {
    const env = { PGUSER: "payments_service", PORT: "0", KEY_TTL: undefined, LEASE_SECONDS: "2", REDIS: "", ...this.env };
    this.process = new Process(process.execPath, ["--import", "tsx", fileURLToPath(new URL("../../src/server.ts", import.meta.url))], env);
    this.url = (await this.process.printed(/listening on (\S+)\n/))[1]!;
    return this;
  }
}

export class Redis {
  readonly socket = join(process.env.PGHOST!, `redis-${randomBytes(4).toString("hex")}.sock`);
  process!: Process;

  async start(): Promise<this> {
    this.process = new Process("redis-server", ["--port", "0", "--unixsocket", this.socket, "--save", ""]);
    await this.process.printed(/ready to accept connections/i);
    return this;
  }

  async command<T>(...words: string[]): Promise<T> {
    const client = await createClient({ socket: { path: this.socket, tls: false } }).connect();
    return client.sendCommand<T>(words).finally(() => client.destroy());
  }
}
