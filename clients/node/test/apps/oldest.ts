// The oldest version of each framework that package.json allows, with the types of the newest.
import { createRequire } from "node:module";
import type express from "express";
import type Fastify from "fastify";
import type { Hono } from "hono";

const require = createRequire(import.meta.url);

export const oldestExpress = require("express-oldest") as typeof express;
export const oldestFastify = require("fastify-oldest") as typeof Fastify;
export const OldestHono = (require("hono-oldest") as { Hono: typeof Hono }).Hono;
