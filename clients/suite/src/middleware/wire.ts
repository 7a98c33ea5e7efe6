// The network between a service and its database, which a test can cut or stall.
import { once } from "node:events";
import net from "node:net";
import type { Address } from "../pgbouncer.ts";

/** The start of the message BackendKeyData, which the process id follows. */
const BACKEND_KEY = Buffer.from("K\0\0\0\x0c", "latin1");

export class Wire {
  port = 0;
  private readonly links = new Set<{ near: net.Socket; far: net.Socket; pid?: number }>();
  private heard?: Map<object, string>;
  private readonly server = net.createServer({ noDelay: true }, (near) => this.connect(near));

  constructor(private readonly to: Address) {}

  async open(): Promise<void> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.port = (this.server.address() as net.AddressInfo).port;
  }

  close(): void {
    this.server.close();
    for (const { near, far } of this.links) for (const socket of [near, far]) socket.destroy();
  }

  /** The service loses its connection to this backend, which goes on with what it has received. */
  cut(pid: number): void {
    [...this.links].find((link) => link.pid === pid)!.near.destroy();
  }

  /** Nothing reaches the database over its present connections until the returned function is called. */
  stall(): () => void {
    const links = [...this.links];
    for (const { far } of links) far.cork();
    return () => links.forEach(({ far }) => far.uncork());
  }

  /** Until `stop`, keeps what the service sends. That gives the text of each connection. */
  listen(): { stop(): string[] } {
    const heard = (this.heard = new Map<object, string>());
    return {
      stop: () => {
        this.heard = undefined;
        return [...heard.values()];
      },
    };
  }

  private connect(near: net.Socket): void {
    const { host, port } = this.to;
    const far = net.connect(host.startsWith("/") ? { path: `${host}/.s.PGSQL.${port}` } : { host, port, noDelay: true });
    const link = { near, far, pid: undefined as number | undefined };
    this.links.add(link);
    near.on("error", () => {}).on("data", (bytes: Buffer) => {
      this.heard?.set(link, (this.heard.get(link) ?? "") + bytes.toString("latin1"));
      far.write(bytes);
    }).on("close", () => far.end());
    far.on("error", () => {}).on("data", (bytes: Buffer) => {
      const at = link.pid === undefined ? bytes.indexOf(BACKEND_KEY) : -1;
      if (at >= 0) link.pid = bytes.readInt32BE(at + BACKEND_KEY.length);
      near.write(bytes);
    }).on("close", () => {
      this.links.delete(link);
      near.end();
    });
  }
}
