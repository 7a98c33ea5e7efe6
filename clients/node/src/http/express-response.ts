// Holds back a response of Express, for its own adapter and for NestJS.
import type { ServerResponse } from "node:http";
import type express from "express";
import { TransactionMisuse } from "../errors.ts";
import { HeldResponse } from "./held-response.ts";
import { patch } from "./node-response.ts";

export class HeldExpressResponse extends HeldResponse {
  /** Whether the handler has called next() after it sent its response. */
  passedOn = false;
  private onSent?: () => void;

  constructor(req: express.Request, res: express.Response, limit: number, private readonly onLateError: (error: unknown) => void) {
    super(res, limit);
    const sendFile = res.sendFile.bind(res) as (...args: unknown[]) => void;
    this.undo.push(
      // res.sendFile, res.render and res.format report their errors here.
      patch(req, { next: this.next }),
      patch(res, {
        sendFile: (...args: unknown[]) => {
          const callback = args.at(-1) as (error?: unknown) => void;
          if (typeof callback === "function") {
            // Express would call it after the commit, which may wait for a handler that waits for it.
            let called = false;
            args[args.length - 1] = this.onSent = (error?: unknown) => called || ((called = true), callback(error));
          }
          sendFile(...args);
          this.noteTransfer();
        },
      }),
    );
  }

  readonly next = (error?: unknown): void => {
    if (error && error !== "route" && error !== "router") {
      if (!this.report(error)) this.onLateError(error);
    } else if (this.isSent) {
      this.passedOn = true;
    } else {
      // An error of a later middleware would reach the client as a response, and the work would commit.
      this.fail(new TransactionMisuse("the handler called next() without a response: guard the function that sends it"));
    }
  };

  protected override end(args: unknown[]): ServerResponse {
    if (this.onSent) process.nextTick(this.onSent);
    return super.end(args);
  }
}
