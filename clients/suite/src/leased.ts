// The cases for routes with a lease. They start the service themselves, because they kill it.
import { describe } from "node:test";
import { frozenCase, killCases } from "./leased-crashes.ts";
import { providerCases } from "./leased-providers.ts";
import { crowdCase, jobCases, renewalCases, routeCases } from "./leased-route.ts";
import { openShop } from "./leased-shop.ts";
import type { Command } from "./process.ts";

export interface Extent {
  /** Only the cases that depend on the framework. */
  thin?: boolean;
  /** How many requests wait at the provider at once. */
  crowd?: number;
  /** Adds the cases on what a provider remembers. */
  providers?: boolean;
}

/** No other suite may use the service's database at the same time. */
export function leasedSuite(command: Command, { thin = false, crowd = 200, providers = false }: Extent = {}): void {
  const shop = openShop(command, thin ? undefined : command);
  const { provider, first } = shop;
  describe("a leased route", { concurrency: 4 }, () => routeCases(provider, first));
  describe("the job for abandoned keys", () => jobCases(provider, first));
  if (thin) return;
  if (providers) describe("a provider's memory", () => providerCases(shop));
  describe("a slow provider", () => {
    renewalCases(provider, first);
    if (crowd > 0) crowdCase(provider, first, crowd);
  });
  describe("a service that freezes", () => frozenCase(shop));
  describe("a service that is killed", () => killCases(shop));
}

/** Each of two services, which share a database, completes what the other has begun. */
export function handOverSuite(one: Command, other: Command): void {
  describe("the service is killed, and the other takes over", () => killCases(openShop(one, other)));
  describe("the other is killed, and the service takes over", () => killCases(openShop(other, one)));
}
