// Holds back and sends a reply of Fastify, for its own adapter and for NestJS.
import type { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { TransactionMisuse } from "../errors.ts";
import { type Answer, answerOf, isResponse, readAll } from "./answer.ts";
import { type Outcome, thrown } from "./exchange.ts";
import { HeldResponse } from "./held-response.ts";
import { type HeaderStore, headersOf, patch, pretend, sendOnNode, setHeaders } from "./node-response.ts";

/** Takes the payload of reply.send before the onSend hooks, which run when the answer is really sent. */
export class HeldReply extends HeldResponse {
  private taken = false;

  constructor(private readonly reply: FastifyReply, limit: number) {
    super(reply.raw, limit, headerStore(reply));
    this.undo.push(patch(reply, {
      send: (payload: unknown) => {
        this.take(payload);
        return reply;
      },
      hijack: () => reply,
      // Awaiting the reply would wait for the commit, which waits for the handler.
      then: undefined,
    }));
  }

  override async collect(returned: unknown): Promise<Answer> {
    // In Fastify, sending or returning an error is a way to throw it.
    if (returned instanceof Error) throw thrown(returned);
    if (returned === undefined || returned === this.reply) return super.collect(undefined);
    if (this.taken) this.fail(new TransactionMisuse("the handler both sent a response and returned one"));
    else if (isResponse(returned)) return super.collect(returned);
    else this.take(returned);
    return super.collect(undefined);
  }

  private take(payload: unknown): void {
    if (payload instanceof Error) this.report(payload);
    else if (!this.taken) this.writePayload(payload).catch((error: Error) => this.fail(error));
    this.taken = true;
    this.undo.push(pretend(this.reply, { sent: true }));
  }

  private async writePayload(payload: unknown): Promise<void> {
    const { reply } = this;
    const [type, content] = await this.serialize(payload);
    if (type && !reply.hasHeader("content-type")) reply.header("content-type", type);
    // The guard may have given up on a stream, and answered.
    if (this.isHolding) reply.raw.end(content);
  }

  private async serialize(payload: unknown): Promise<[type?: string, content?: string | Uint8Array]> {
    if (payload === undefined) return [];
    if (isResponse(payload)) {
      const answer = await answerOf(payload, this.limit);
      setHeaders(headerStore(this.reply.code(answer.status)), answer);
      return [undefined, answer.body];
    }
    if (typeof payload === "string") return ["text/plain; charset=utf-8", payload];
    if (payload instanceof Uint8Array) return ["application/octet-stream", payload];
    if (Symbol.asyncIterator in Object(payload)) return ["application/octet-stream", await readAll(payload as Readable, this.limit)];
    return ["application/json; charset=utf-8", this.reply.serialize(payload) as string];
  }
}

export function sendOnFastify(reply: FastifyReply, outcome: Outcome): FastifyReply {
  setHeaders(headerStore(reply), outcome);
  return reply.code(outcome.status).send(outcome.body.length > 0 ? outcome.body : undefined);
}

/** The middleware has stored what left the onSend hooks, so its replay must not pass them again. */
export function sendPastHooks(reply: FastifyReply, outcome: Outcome): FastifyReply {
  if (!outcome.replayed) return sendOnFastify(reply, outcome);
  setHeaders(reply.hijack().raw, { headers: headersOf(headerStore(reply)) });
  sendOnNode(reply.raw, outcome);
  return reply;
}

export function headerStore(reply: FastifyReply): HeaderStore {
  return {
    getHeaders: () => reply.getHeaders(),
    removeHeader: (name) => reply.removeHeader(name),
    setHeader(name, value) {
      // Fastify would add cookies to the old ones, and Node stops sending a Date that was once removed.
      if (name === "set-cookie") reply.removeHeader(name);
      reply.header(name, value);
    },
  };
}
