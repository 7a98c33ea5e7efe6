"""The interpreter of the suite's scripts. It is a coroutine, which synchronous views run too."""

import asyncio
import contextvars
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from idempotency_pg import aio, apart, provider_key, spend

# Only a spent key replays this status, so a commit that the middleware missed writes twice.
TRY_AGAIN = 503

_CLIENT = {
    "timeout": None,
    "verify": False,
    "trust_env": False,
    "limits": httpx.Limits(max_connections=None, max_keepalive_connections=0),
}


class Refused(Exception):
    """Each framework turns it into an HTTP error of its own."""

    def __init__(self, status):
        self.status = status


def run_now(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("A synchronous view has waited for the event loop.")


def as_coroutine(function):
    async def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


class Threads:
    """How a synchronous view waits."""

    request = staticmethod(as_coroutine(httpx.Client(**_CLIENT).request))
    spend = staticmethod(as_coroutine(spend))
    provider_key = staticmethod(as_coroutine(provider_key))
    _pool = ThreadPoolExecutor(50)

    def start(self, coroutine):
        return self._pool.submit(contextvars.copy_context().run, run_now, coroutine)

    async def join(self, started):
        started.result()


class Tasks:
    """How an asynchronous view waits."""

    request = httpx.AsyncClient(**_CLIENT).request
    spend = staticmethod(aio.spend)
    provider_key = staticmethod(aio.provider_key)
    _running = set()

    def start(self, coroutine):
        self._running.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._running.discard)
        return task

    async def join(self, started):
        await started


def describe(error):
    messages = []
    while error:
        if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return state
        messages.append(str(error))
        error = error.__cause__
    return " ".join(messages)


class Script:
    """One request. `db` is its ORM, outside a transaction and a session.

    An ORM has the steps write, sql, copy, transaction and session. `waits` is Threads or Tasks,
    `rest` gives back a connection that nothing holds, and `beside` runs a body on another one.
    """

    def __init__(self, db, text):
        self._db, self._steps = db, json.loads(text)
        self.status, self.headers, self.results = 201, [], []
        self.streamed = None

    async def start(self):
        await self._run(self._steps, self._db)
        return self

    @property
    def body(self):
        return json.dumps(self.results)

    def stream(self):
        yield "first\n"
        run_now(self._run(self.streamed, self._db))
        yield "last\n"

    async def stream_async(self):
        yield "first\n"
        await self._run(self.streamed, self._db)
        yield "last\n"

    async def _run(self, steps, db):
        for step in steps:
            await self._take(step, db)

    async def _take(self, step, db):
        waits = db.waits
        match step:
            case "write", mark:
                await db.write(mark)
            case "copy", mark:
                await db.copy(mark)
            case "sql", text:
                if row := await db.sql(text):
                    self.results.append(row[0])
            case "transaction", steps, *level:
                await db.transaction(partial(self._run, steps), *level)
            case "session", steps:
                await db.session(partial(self._run, steps))
            case "try", steps:
                try:
                    await self._run(steps, db)
                except Exception as error:
                    self.results.append(describe(error))
            case "throw", *status:
                raise Refused(*status) if status else RuntimeError("thrown")
            case "status", status:
                self.status = status
            case "header", name, value:
                self.headers.append((name, value))
            case "visit", url:
                await db.rest()
                await waits.request("GET", url)
            case "apart", steps:
                with apart():
                    await self._run(steps, db)
            case ("spend",):
                await waits.spend()
            case "providerKey", name:
                self.results.append(await waits.provider_key(name))
            case "charge", mark:
                response = await waits.request(
                    "POST",
                    os.environ["PROVIDER_URL"] + "/v1/charges",
                    data={"amount": 100, "description": mark},
                    headers={"Idempotency-Key": await waits.provider_key("charge")},
                )
                self.results.append(response.raise_for_status().json()["id"])
            case "parallel", *lists:
                for started in [self._start_beside(steps, waits) for steps in lists]:
                    await waits.join(started)
            case "background", steps:
                self._start_beside(steps, waits)
            case "stream", steps:
                self.streamed = steps
            case _:
                raise SystemExit(f"Unknown step: {step}")

    def _start_beside(self, steps, waits):
        return waits.start(self._db.beside(partial(self._run, steps)))


def description(without, routes):
    """The answer to GET /suite. `routes` maps a name to the rows that its route writes."""
    return {
        "without": {"shared-transaction": "A transaction serves one thread or task.", **without},
        "routes": {
            f"/own/{name}": {"status": TRY_AGAIN, "rows": rows} for name, rows in routes.items()
        },
    }
