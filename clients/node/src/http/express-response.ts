// Holds back and sends a response of Express, for its own adapter and for NestJS.
import type express from "express";
import { TransactionMisuse } from "../errors.ts";
import type { Outcome } from "./core.ts";
import { HeldResponse, patch, setHeaders } from "./held-response.ts";

export class HeldExpressResponse extends HeldResponse {
  /** Whether the handler has called next() after it sent its response. */
  passedOn = false;
  private readonly unpatches: (() => void)[];

  constructor(req: express.Request, res: express.Response, private readonly onLateError: (error: unknown) => void) {
    super(res);
    const sendFile = res.sendFile.bind(res) as (...args: unknown[]) => void;
    this.unpatches = [
      // res.sendFile, res.render and res.format report their errors here.
      patch(req, { next: this.next }),
      patch(res, {
        sendFile: (...args: unknown[]) => {
          sendFile(...args);
          this.noteTransfer();
        },
      }),
    ];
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

  override restore(): void {
    for (const unpatch of this.unpatches) unpatch();
    super.restore();
  }
}

const FIRST = Symbol();
const LAST = Symbol();

/**
 * Express changes the prototype of each request and response. V8 then makes a new hidden class for
 * every member that is added, and none of its caches hits. Deleting a member that is not the last
 * turns the object into a dictionary, which is much faster to patch.
 */
export function toDictionary(object: object): void {
  const members = object as Record<symbol, unknown>;
  members[FIRST] = members[LAST] = true;
  delete members[FIRST];
  delete members[LAST];
}

export function sendOnExpress(res: express.Response, outcome: Outcome): void {
  setHeaders(res, outcome);
  // Node sends no length once a handler's own has been removed.
  if (outcome.status !== 204 && outcome.status !== 304) res.setHeader("Content-Length", outcome.body.length);
  res.status(outcome.status).end(outcome.body);
}
