// Keys and bodies as people really send them.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it } from "node:test";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { assertFirst, assertMismatch, assertProblem, assertReplay, type Call, json } from "./support/http.ts";
import { Shop, variants } from "./support/shop.ts";

const plain = '{"amount": 100, "description": "café"}';
const withExtra = (extra: string): Call => ({ body: `{"amount": 100, "extra": ${extra}}` });
const typed = (type: string, body: Call["body"]): Call => ({ headers: { "Content-Type": type }, body });
const encoded = (coding: string, body: Call["body"]): Call => ({ headers: { "Content-Encoding": coding }, body });
const form = (body: string): Call => typed("application/x-www-form-urlencoded", body);
const query = (text: string): Call => ({ path: `/payments?${text}` });
const nested = (depth: number, leaf = ""): Call => withExtra("[".repeat(depth) + leaf + "]".repeat(depth));
const byteByByte = (bytes: Buffer): Buffer[] => [...bytes].map((byte) => Buffer.of(byte));
const utf8 = (text: string): string => Buffer.from(text).toString("latin1");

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
  "another path": [{}, { path: "/payments/1/refund" }],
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
  "a form and JSON": [form("amount=100"), {}],
};

const refused: Record<string, [Call, number, RegExp]> = {
  "no key": [{ key: undefined }, 400, /exactly one/],
  "a repeated key": [{ key: ["a", "a"] }, 400, /exactly one/],
  "keys joined by a proxy": [{ key: "a,a" }, 400, /quoted/],
  "quoted keys joined by a proxy": [{ key: '"a", "a"' }, 400, /quoted/],
  "an empty key": [{ key: "" }, 400, /not blank/],
  "an empty quoted key": [{ key: '""' }, 400, /not blank/],
  "a blank key": [{ key: '"  "' }, 400, /not blank/],
  "an unclosed quote": [{ key: '"a' }, 400, /quoted/],
  "a key in UTF-8": [{ key: utf8("주문-1") }, 400, /ASCII/],
  "a key in Latin-1": [{ key: '"café"' }, 400, /ASCII/],
  "a key with a tab": [{ key: '"a\tb"' }, 400, /ASCII/],
  "an oversized key": [{ key: "k".repeat(1025) }, 400, /1,024/],
  "an oversized body": [{ body: " ".repeat(102_401) }, 413, /too large/],
  "an oversized body in chunks": [{ body: Array<Buffer>(3).fill(Buffer.alloc(40_000)) }, 413, /too large/],
  "a body that inflates too far": [encoded("gzip", gzipSync(" ".repeat(5e6))), 413, /too large/],
  "truncated gzip": [encoded("gzip", gzipSync(plain).subarray(0, 20)), 400, /end of file/],
  "an unknown coding": [encoded("compress", plain), 415, /encoding/],
  "an unknown charset": [typed("application/json; charset=klingon", plain), 415, /charset/],
  "invalid UTF-8": [{ body: Buffer.from(plain, "latin1") }, 400, /utf-8/],
  "truncated JSON": [{ body: '{"amount": 1' }, 400, /not valid JSON/],
  "a raw NUL": [withExtra('"\0"'), 400, /not valid JSON/],
  "only a BOM": [{ body: "\ufeff" }, 400, /not valid JSON/],
  "very deep nesting": [nested(50_000), 400, /too deeply/],
  "a huge exponent": [withExtra("1e999999999"), 400, /out of range/],
  "an exponent past 64 bits": [withExtra(`1e${"9".repeat(30)}`), 400, /out of range/],
  "a tiny number": [withExtra("1e-99999"), 400, /out of range/],
  "an amount past 2^53": [{ body: '{"amount": 9007199254740993}' }, 400, /amount/],
  "an infinite amount": [{ body: '{"amount": 1e400}' }, 400, /amount/],
  "a description that is no string": [{ body: '{"amount": 1, "description": []}' }, 400, /description/],
  "JSON null": [{ body: "null" }, 400, /amount/],
  "no body": [{ body: "" }, 400, /amount/],
  "JSON labelled as a form": [form(plain), 400, /amount/],
  "no media type": [{ headers: { "Content-Type": undefined } }, 415, /application\/json/],
  "a malformed media type": [typed("json;;=", plain), 415, /application\/json/],
  "a malformed path": [{ path: "/payments/%E9/refund" }, 400, /decode/],
  "an oversized id": [{ path: `/payments/${"9".repeat(30)}/refund` }, 404, /no such payment/],
  "an unknown path": [{ path: "/payment" }, 404, /no such route/],
};

for (const { name, cached } of variants) describe(`input ${name}`, () => {
  const shop = new Shop({ cached });

  /** Sends both with one key, and the first again. */
  async function assertPaysOnce([one, other]: [Call, Call], checkOther: typeof assertReplay): Promise<void> {
    const key = randomUUID();
    const payments = await shop.paymentsDuring(async () => {
      const first = assertFirst(await shop.call({ key, ...one }));
      checkOther(await shop.call({ key, ...other }), first);
      assertReplay(await shop.call({ key, ...one }), first);
    });
    assert.equal(payments, 1);
  }

  for (const [what, spelling] of Object.entries(spellings)) {
    it(`replays across ${what}`, () => assertPaysOnce([spelling, { body: plain }], assertReplay));
  }
  for (const [what, pair] of Object.entries(same)) {
    it(`replays ${what}`, () => assertPaysOnce(pair, assertReplay));
  }
  for (const [what, pair] of Object.entries(different)) {
    it(`tells apart ${what}`, () => assertPaysOnce(pair, assertMismatch));
  }
  for (const [what, [request, status, detail]] of Object.entries(refused)) {
    it(`refuses ${what}`, async () => {
      const keys = await shop.db.count("idempotency.keys");
      const payments = await shop.paymentsDuring(async () => {
        assertProblem(await shop.call({ key: randomUUID(), ...request }), status, detail);
      });
      assert.deepEqual([payments, await shop.db.count("idempotency.keys")], [0, keys]);
    });
  }

  it("leaves a key past Node's limit on headers to Node", async () => {
    assertFirst(await shop.call({ key: "k".repeat(20_000) }), 431);
  });

  it("keeps any description as it came", async () => {
    const description = "\0 \ud800 😀 '); -- \\";
    const body = JSON.stringify({ amount: 1, description });
    const { id } = json(assertFirst(await shop.call({ key: "odd", body })));
    assert.equal(await shop.db.value("SELECT description FROM payments WHERE id = $1", id), description);
  });
});
