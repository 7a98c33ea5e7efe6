// Each case visits the service as a user of its own, so that all of them can run at once.
import { randomUUID } from "node:crypto";
import { it } from "node:test";
import { assertFirst, call, type Call, type Reply } from "./http.ts";

/** What a service may lack. README.md describes each. */
export const FEATURES = ["response-object", "raw-target", "late-queries", "pool"] as const;
export type Feature = (typeof FEATURES)[number];

export interface Visitor {
  mark: string;
  /** Sends a request to the visited path, by default with the key "key". */
  send: (request?: Call) => Promise<Reply>;
  /** How many rows have the mark, followed by the suffix. */
  rows: (suffix?: string) => Promise<number>;
  /** Lets this visitor's request to /slow finish. */
  go: () => Promise<void>;
}

/** What the cases on reading a request need, from a route's guard or from the middleware. */
export interface Reader {
  visit: (path: string) => Omit<Visitor, "go">;
  /** Calls the function seed of schema.sql. */
  seed: (given: string) => Promise<unknown>;
  /** Declares a case, which is skipped if the service lacks one of the features. */
  test: (title: string, run: () => Promise<unknown>, needs?: Feature[]) => void;
}

export interface Target extends Reader {
  url: () => string;
  visit: (path: string) => Visitor;
  /** The options of a test that needs the feature. */
  needs: (feature: Feature) => { skip: string | false };
}

export function target(url: () => string, without: readonly Feature[]): Target {
  function visit(path: string): Visitor {
    const mark = randomUUID();
    const send = (request: Call = {}): Promise<Reply> =>
      call(url(), { key: "key", path, ...request, headers: { "X-User": mark, "X-Mark": mark, ...request.headers } });
    return {
      mark,
      send,
      async rows(suffix = "") {
        const reply = await send({ method: "GET", path: "/work", headers: { "X-Mark": mark + suffix } });
        return JSON.parse(assertFirst(reply, 200).body.toString()) as number;
      },
      async go() {
        assertFirst(await send({ key: "go", path: "/orders", headers: { "X-Mark": `${mark}-go` } }));
      },
    };
  }
  const needs = (feature?: Feature) => ({ skip: without.includes(feature!) && `the service has no ${feature}` });
  return {
    url,
    visit,
    needs,
    seed: async (body) => assertFirst(await call(url(), { path: "/seed", body, headers: { "Content-Type": "text/plain" } }), 204),
    test: (title, run, features = []) => void it(title, needs(features.find((feature) => without.includes(feature))), async () => void (await run())),
  };
}
