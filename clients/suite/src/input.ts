// Keys and bodies as people really send them.
import assert from "node:assert/strict";
import { it } from "node:test";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { assertFirst, assertMismatch, assertRefusal, assertReplay, type Call, type Refusal } from "./http.ts";
import type { Reader, Target } from "./visitor.ts";

const plain = '{"amount": 100, "description": "café"}';
const withExtra = (extra: string): Call => ({ body: `{"amount": 100, "extra": ${extra}}` });
const typed = (type: string, body: Call["body"]): Call => ({ headers: { "Content-Type": type }, body });
const encoded = (coding: string, body: Call["body"]): Call => ({ headers: { "Content-Encoding": coding }, body });
const form = (body: string): Call => typed("application/x-www-form-urlencoded", body);
const query = (text: string): Call => ({ path: `/orders?${text}` });
const nested = (depth: number, leaf = ""): Call => withExtra("[".repeat(depth) + leaf + "]".repeat(depth));
const byteByByte = (bytes: Buffer): Buffer[] => [...bytes].map((byte) => Buffer.of(byte));
const utf8 = (text: string): string => Buffer.from(text).toString("latin1");

const note = 'Content-Disposition: form-data; name="note"\r\n\r\nhello';
const file = 'Content-Disposition: form-data; name="file"; filename="a.png"\r\nContent-Type: image/png\r\n\r\n\0\xff';

function multipart(boundary: string, ...parts: string[]): Call {
  const body = `${parts.map((part) => `--${boundary}\r\n${part}\r\n`).join("")}--${boundary}--\r\n`;
  return typed(`multipart/form-data; boundary=${boundary}`, Buffer.from(body, "latin1"));
}

const spellings: Record<string, Call> = {
  "another order and spacing": { body: '\r\n{ "description":"café",\t"amount":100 }\n' },
  "escapes": { body: '{"\\u0061mount": 100, "description": "caf\\u00E9"}' },
  "another notation": { body: plain.replace("100", "1.00e2") },
  "a duplicate member": { body: plain.replace("{", '{"amount": 999, ') },
  "a BOM": { body: `\ufeff${plain}` },
  "a charset": typed('Application/JSON; Charset="UTF-8"', plain),
  "an empty parameter": typed("application/json;", plain),
  "Latin-1": typed("application/json; charset=ISO-8859-1", Buffer.from(plain, "latin1")),
  "UTF-16": typed("application/json; charset=utf-16", Buffer.from(`\ufeff${plain}`, "utf16le")),
  "gzip": encoded("gzip", gzipSync(plain)),
  "deflate": encoded("deflate", deflateSync(plain)),
  "brotli": encoded("br", brotliCompressSync(plain)),
  "chunks that split a character": { body: byteByByte(Buffer.from(plain)) },
  "gzip in chunks": encoded("gzip", byteByByte(gzipSync(plain))),
  "an offer of HTTP/2": { body: plain, headers: { Upgrade: "h2c", Connection: "Upgrade, close" } },
  "Expect: 100-continue": { body: plain, headers: { Expect: "100-continue" } },
  "an empty query": { body: plain, ...query("") },
};

const same: Record<string, [Call, Call]> = {
  "a quoted and a bare key": [{ key: '"8e03978e"' }, { key: "8e03978e" }],
  "an escaped and a bare backslash": [{ key: '"a\\\\b"' }, { key: "a\\b" }],
  "a key with a comma, a space and quotes": [{ key: '"a, \\"b\\""' }, { key: '  "a, \\"b\\""  ' }],
  "a key that looks like SQL": [{ key: "');--$1" }, { key: `"');--$1"` }],
  "the longest key": [{ key: "k".repeat(1024) }, { key: `"${"k".repeat(1024)}"` }],
  "a reordered query": [query("b=2&a=1&a=0&c"), query("c&a=1&b=2&a=0")],
  "a form": [form("amount=100&description=a+b"), form("amount=100&description=a+b")],
  "a key with parameters": [{ key: '"k";a=1;b="x;y"' }, { key: "k" }],
  "a reordered form": [form("b=2&a=1&a=0"), form("a=1&b=2&a=0")],
  "a multipart body with another boundary": [multipart("one", note, file), multipart("another", note, file)],
  "a reordered multipart body": [multipart("one", note, file), multipart("one", file, note)],
  "an empty body with and without a media type": [{ body: "" }, { body: "", headers: { "Content-Type": undefined } }],
  "a +json type": [typed("application/vnd.api+json", plain), typed("application/vnd.api+json", ` ${plain}`)],
  "\\u0000, reordered": [withExtra('{"\\u0000": 1, "b": "\\u0000"}'), withExtra('{"b":"\\u0000","\\u0000":1}')],
  "a lone surrogate": [withExtra('"\\ud800"'), withExtra(' "\\uD800"')],
  "a surrogate pair": [withExtra('"\\ud83d\\ude00"'), withExtra('"😀"')],
  "a large exponent": [withExtra("1e100000"), withExtra("10e99999")],
  "many large exponents": [withExtra(`[${"1e131071,".repeat(9000)}0]`), withExtra(`[${"1E131071,".repeat(9000)}0]`)],
  "deep nesting": [nested(2000), nested(2000, " ")],
  "a body full of escapes": [withExtra(`"${'\\"'.repeat(50_000)}"`), withExtra(` "${'\\"'.repeat(50_000)}"`)],
};

const different: Record<string, [Call, Call]> = {
  "another amount": [{}, { body: '{"amount": 101}' }],
  "another path": [{}, { path: "/orders/1" }],
  "another query": [query("a=1"), query("a=2")],
  "a second question mark": [query("a=?1"), query("a=?2")],
  "a reordered list in the query": [query("a=1&a=2"), query("a=2&a=1")],
  "queries that are not UTF-8": [query("a=%E8"), query("a=%E9")],
  "integers past 2^53": [withExtra("9007199254740992"), withExtra("9007199254740993")],
  "exponents past a double": [withExtra("1e400"), withExtra("1e401")],
  "a number and a string": [withExtra("1"), withExtra('"1"')],
  "a reordered array": [withExtra("[1, 2]"), withExtra("[2, 1]")],
  "reordered duplicates": [withExtra('1, "extra": 2'), withExtra('2, "extra": 1')],
  "\\u0000 and its spelling": [withExtra('"\\u0000"'), withExtra('"\\\\u0000"')],
  "two lone surrogates": [withExtra('"\\ud800"'), withExtra('"\\ud801"')],
  "a change deep inside": [nested(2000, "1"), nested(2000, "2")],
  "another form": [form("amount=100"), form("amount=101")],
  "another method": [{}, { method: "PATCH" }],
  "an empty body and null": [{ body: "" }, { body: "null" }],
  "another media type": [typed("image/png", "x"), typed("image/gif", "x")],
  "a reordered list in a form": [form("a=1&a=2"), form("a=2&a=1")],
  "another name of a part": [multipart("b", note), multipart("b", note.replace('"note"', '"memo"'))],
  "another file name": [multipart("b", file), multipart("b", file.replace("a.png", "b.png"))],
  "another media type of a part": [multipart("b", file), multipart("b", file.replace("image/png", "image/gif"))],
  "other bytes in a file": [multipart("b", file), multipart("b", file.replace("\xff", "\xfe"))],
  "a reordered list of parts": [multipart("b", note, `${note}!`), multipart("b", `${note}!`, note)],
  "a form and JSON": [form("amount=100"), {}],
};

type Refused = Record<string, [Call, Refusal]>;

/** The middleware has other defaults, and lets these through. */
const refusedByRoutes: Refused = {
  "no key": [{ key: undefined }, "key-missing"],
  "an oversized body": [{ body: " ".repeat(102_401) }, "body-too-large"],
  "an oversized body in chunks": [{ body: Array<Buffer>(3).fill(Buffer.alloc(40_000)) }, "body-too-large"],
  "a body that inflates too far": [encoded("gzip", gzipSync(" ".repeat(5e6))), "body-too-large"],
};

const unreadable: Refused = {
  "a repeated key": [{ key: ["a", "a"] }, "key-invalid"],
  "a key in UTF-8": [{ key: utf8("주문-1") }, "key-invalid"],
  "truncated gzip": [encoded("gzip", gzipSync(plain).subarray(0, 20)), "body-invalid"],
  "an unknown coding": [encoded("compress", plain), "body-unsupported"],
  "an unknown charset": [typed("application/json; charset=klingon", plain), "body-unsupported"],
  "invalid UTF-8": [{ body: Buffer.from(plain, "latin1") }, "body-invalid"],
  "truncated JSON": [{ body: '{"amount": 1' }, "body-invalid"],
  "NaN": [withExtra("NaN"), "body-invalid"],
  "Infinity": [withExtra("-Infinity"), "body-invalid"],
  "a raw NUL": [withExtra('"\0"'), "body-invalid"],
  "only a BOM": [{ body: "\ufeff" }, "body-invalid"],
  "very deep nesting": [nested(50_000), "body-invalid"],
  "a huge exponent": [withExtra("1e999999999"), "body-invalid"],
  "an exponent past 64 bits": [withExtra(`1e${"9".repeat(30)}`), "body-invalid"],
  "a tiny number": [withExtra("1e-99999"), "body-invalid"],
};

export function sameRequestCases({ visit, test }: Reader): void {
  /** Sends both with one key, and the first again. */
  async function assertWorksOnce([one, other]: [Call, Call], checkOther: typeof assertReplay): Promise<void> {
    const { send, rows } = visit("/orders");
    const first = assertFirst(await send(one));
    checkOther(await send(other), first);
    assertReplay(await send(one), first);
    assert.equal(await rows(), 1);
  }

  for (const [what, spelling] of Object.entries(spellings)) {
    test(`replays across ${what}`, () => assertWorksOnce([spelling, { body: plain }], assertReplay));
  }
  for (const [what, pair] of Object.entries(same)) {
    test(`replays ${what}`, () => assertWorksOnce(pair, assertReplay));
  }
  for (const [what, pair] of Object.entries(different)) {
    test(`tells apart ${what}`, () => assertWorksOnce(pair, assertMismatch));
  }
}

export function inputCases(target: Target): void {
  const { visit } = target;
  sameRequestCases(target);
  unreadableCases(target, { ...refusedByRoutes, ...unreadable });

  it("names the codings that it takes, only when it refuses one", async () => {
    const { send } = visit("/orders");
    assert.match((await send(encoded("compress", plain))).headers["accept-encoding"] ?? "", /^gzip, deflate(, br)?$/);
    assert.equal((await send(typed("application/json; charset=klingon", plain))).headers["accept-encoding"], undefined);
  });

  it("links to the service's documentation from a 400 and a 422, if it has any", async () => {
    for (const [path, link] of [["/documented", '</docs/idempotency>; rel="describedby"; type="text/html"'], ["/orders"]]) {
      const { send } = visit(path!);
      assert.equal(assertFirst(await send()).headers.link, undefined);
      const refusals: [Call, Refusal][] =
        [[{ key: undefined }, "key-missing"], [{ key: "a b" }, "key-invalid"], [{ body: "{" }, "body-invalid"], [{ body: "1" }, "key-reused"]];
      for (const [request, name] of refusals) {
        const reply = await send(request);
        assertRefusal(reply, name);
        assert.equal(reply.headers.link, link);
      }
    }
  });
}

export function unreadableCases({ visit, test }: Reader, refused = unreadable): void {
  for (const [what, [request, name]] of Object.entries(refused)) {
    test(`refuses ${what}, and leaves the key free`, async () => {
      const { send, rows } = visit("/orders");
      assertRefusal(await send(request), name);
      assert.equal(await rows(), 0);
      assertFirst(await send());
    });
  }
}
