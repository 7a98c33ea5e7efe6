// The client and the service together, with lost responses, double clicks and crashes.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { describe, it } from "node:test";
import { sendWithRetries } from "idempotency-pg/client";
import { listen, until } from "../../../clients/suite/src/http.ts";
import { Shop } from "./support/shop.ts";

const PAYMENTS = 1000;
const CLIENTS = 50;
const CRASHES = 4;

describe("chaos", () => {
  const shop = new Shop({ cached: true });
  const seen = { dropped: 0, replayed: 0, inProgress: 0, cutOff: 0 };
  const told: string[] = [];
  let allowed = 0;

  /** Loses the first success of every third payment: whole, or after its headers. */
  function lossyProxy(): ReturnType<typeof listen> {
    const dropped = new Set<number>();
    return listen((req, res) => void text(req).then(async (body) => {
      const reply = await shop.call({ key: req.headers["idempotency-key"], body });
      const { amount } = JSON.parse(body) as { amount: number };
      if (reply.headers["idempotent-replayed"]) seen.replayed++;
      if (reply.status === 409) seen.inProgress++;

      res.writeHead(reply.status, { ...reply.headers, connection: "keep-alive" });
      if (reply.status !== 201 || amount % 3 !== 0 || dropped.has(amount)) return void res.end(reply.body);
      seen.dropped = dropped.add(amount).size;
      if (amount % 2 === 0) res.destroy();
      else res.write(reply.body.subarray(0, 5), () => res.destroy());
    }).catch((error: NodeJS.ErrnoException) => {
      if (error.code === "ECONNRESET") seen.cutOff++;
      res.destroy();
    }));
  }

  /** Each payment has an amount of its own. Every fourth is clicked twice. */
  async function pay(url: string, amount: number): Promise<void> {
    const click = async (): Promise<string> => {
      const body = JSON.stringify({ amount });
      const response = await sendWithRetries(url, { key: `order-${amount}`, body, attempts: 500, maxDelayMs: 1000 });
      assert.equal(response.status, 201);
      return ((await response.json()) as { id: string }).id;
    };
    const [id, again = id] = await Promise.all(amount % 4 === 0 ? [click(), click()] : [click()]);
    assert.equal(again, id);
    told[amount - 1] = id;
  }

  /** Half the crashes come between a charge and its payment, the others wherever they fall. */
  async function crashRepeatedly(): Promise<void> {
    const share = PAYMENTS / CRASHES;
    for (let crash = 0; crash < CRASHES; crash++) {
      if (crash % 2 === 0) {
        await shop.db.whileStalled(async (untilOneStalls) => {
          allowed += share;
          await untilOneStalls();
          await shop.service.process.kill();
        });
      } else {
        allowed += share;
        await until("payments flow", async () => (await shop.db.count("payments")) > allowed - share / 2);
        await Promise.all([shop.service.process.kill(), shop.redis!.process.kill()]);
        await shop.redis!.start();
      }
      await shop.service.start();
    }
  }

  it(`makes each of ${PAYMENTS} payments exactly once`, async (t) => {
    const proxy = await lossyProxy();
    t.after(proxy.close);
    let next = 1;
    const client = async (): Promise<void> => {
      while (next <= PAYMENTS) {
        const amount = next++;
        // Held back, so that no crash finds the work already done.
        await until("the payment's turn comes", () => amount <= allowed);
        await pay(proxy.url, amount);
      }
    };
    await Promise.all([crashRepeatedly(), ...Array.from({ length: CLIENTS }, client)]);

    t.diagnostic(JSON.stringify(seen));
    const { rows } = await shop.db.pool.query("SELECT id, amount::integer FROM payments ORDER BY amount");
    assert.equal(rows.length, PAYMENTS);
    assert.deepEqual(rows, told.map((id, i) => ({ id, amount: i + 1 })));
    const matched = "payments JOIN provider_charges AS c ON (c.id, c.amount) = (charge, payments.amount)";
    assert.deepEqual([await shop.db.count("provider_charges"), await shop.db.count(matched)], [PAYMENTS, PAYMENTS]);
    assert.equal(seen.dropped, Math.floor(PAYMENTS / 3));
    assert.ok(seen.replayed >= seen.dropped && seen.inProgress > 0 && seen.cutOff > 0);
  });
});
