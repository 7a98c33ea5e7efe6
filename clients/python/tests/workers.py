"""Every kind of connection and session behind one face, so that a test is written once.

A test is a coroutine. With a synchronous worker it runs without an event loop.
"""

import asyncio
import time
from datetime import timedelta
from functools import partial, wraps

import psycopg
import pytest
from django.db import connection, transaction
from either import Work, done, entered
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import idempotency_pg
import idempotency_pg.aio
import idempotency_pg.django
import idempotency_pg.sqlalchemy
from idempotency_pg._coroutines import run_now

HOUR = timedelta(hours=1)
SESSIONS = ["Session psycopg", "Session psycopg2", "AsyncSession psycopg", "AsyncSession asyncpg"]
ALL = ["psycopg", "aio", "django", *SESSIONS]
# One of each implementation.
FEW = ["aio", "django", "Session psycopg2", "AsyncSession asyncpg"]


class Worker:
    def __init__(self, name, key):
        self.name, self.key = name, key
        self.is_async = name.startswith(("aio", "Async"))
        self.is_session = name in SESSIONS
        self.db = self.engine = None

    async def open(self):
        if self.is_session:
            self.module = idempotency_pg.sqlalchemy
            make = create_async_engine if self.is_async else create_engine
            self.engine = make(f"postgresql+{self.name.split()[1]}://")
            self.db = (AsyncSession if self.is_async else Session)(self.engine)
        elif self.name == "django":
            self.module = idempotency_pg.django
        else:
            self.module = idempotency_pg.aio if self.is_async else idempotency_pg
            kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
            self.db = await done(kind.connect(autocommit=True))

    async def close(self):
        if self.db:
            await done(self.db.close())
        if self.engine:
            await done(self.engine.dispose())

    def api(self, name):
        function = getattr(self.module, name)
        return partial(function, self.db) if self.db else function

    def once(self, **options):
        return entered(self.api("once")(self.key, scope="s", **options))

    def leased(self, key=None, lease=HOUR, scope="s", **options):
        return entered(self.api("leased")(key or self.key, scope=scope, lease=lease, **options))

    def lookup(self, key=None):
        return done(self.api("lookup")(key or self.key, scope="s"))

    def complete(self, function, **options):
        """`function` is a coroutine function, and the kind is the test's key."""
        given = function if self.is_async else lambda lease: run_now(function(lease))
        return done(self.api("complete_abandoned")(given, kind=self.key, lease=HOUR, **options))

    def step(self, lease, name, call, writes=None):
        """`call` and `writes` may be coroutine functions."""

        def fit(function):
            if function is None or self.is_async:
                return function
            return lambda value: run_now(done(function(value)))

        return done(lease.step(name, fit(call), fit(writes)))

    def transaction(self):
        if self.is_session:
            return entered(self.db.begin())
        return entered(self.db.transaction() if self.db else transaction.atomic())

    async def execute(self, sql):
        if self.db:
            return await done(self.db.execute(text(sql) if self.is_session else sql))
        return connection.cursor().execute(sql)

    async def write(self, suffix=""):
        """On a session the row is only pending, so whoever commits has to flush it."""
        if self.is_session:
            self.db.add(Work(mark=self.key + suffix))
        else:
            await self.execute(f"INSERT INTO work (mark) VALUES ('{self.key}{suffix}')")

    async def until(self, condition):
        for _ in range(6_000):
            if condition():
                return
            await done((asyncio.sleep if self.is_async else time.sleep)(0.01))
        pytest.fail("the condition never came true")


@pytest.fixture
def worker(request, other, key, django_db_blocker):
    with django_db_blocker.unblock():
        yield Worker(request.param, key)


def on(names):
    def decorate(test):
        @pytest.mark.parametrize("worker", names, indirect=True)
        @wraps(test)
        def run(worker, **fixtures):
            async def scenario():
                await worker.open()
                try:
                    await test(worker, **fixtures)
                finally:
                    await worker.close()

            (asyncio.run if worker.is_async else run_now)(scenario())

        return run

    return decorate
