"""Jobs on a psycopg connection. Nothing here imports psycopg before it is given one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from threading import RLock
from typing import TYPE_CHECKING, Any

from .._coroutines import AsAsync, run_now
from .._jobs import abandoned
from .._jobs import lookup as _lookup
from .._jobs import run as _jobs
from .._jobs.abandoned import Completion
from .._jobs.blocks import Block
from .._jobs.lookup import KeyState
from .._jobs.run import Attempt, Job, Key
from .._lease.lease import Lease
from .._lease.terms import Terms
from .._sql import calls
from .._sql.calls import Call, Row
from .._sql.errors import TransactionError
from .database import Database

if TYPE_CHECKING:
    import psycopg


# A connection's own cursors may bind on the client, which would put requests and tokens in the
# server's log.
def _fetch(db: psycopg.Connection[Any], call: Call) -> Row:
    from psycopg import RawCursor, rows

    with calls.job_errors(), RawCursor(db, row_factory=rows.tuple_row) as cursor:
        [row] = cursor.execute(call.sql, call.values).fetchall()
        return row


async def _fetch_async(db: psycopg.AsyncConnection[Any], call: Call) -> Row:
    from psycopg import AsyncRawCursor, rows

    with calls.job_errors():
        async with AsyncRawCursor(db, row_factory=rows.tuple_row) as cursor:
            await cursor.execute(call.sql, call.values)
            [row] = await cursor.fetchall()
            return row


class PsycopgDatabase(Database):
    renews_on_own_connection = True

    def __init__(self, db: Any, is_async: bool = False) -> None:
        if not hasattr(db, "transaction") or not hasattr(db, "pgconn"):
            raise TypeError(
                f"This needs a connection of psycopg 3, not {type(db).__name__}. For another"
                " driver, use idempotency_pg.sqlalchemy or idempotency_pg.django."
            )
        self._db, self.is_async = db, is_async
        info = db.info
        self._name = info.host, info.port, info.dbname
        # A renewal that came after the finish would break the transaction that has it.
        self._turn = RLock()

    async def fetch(self, call: Call) -> Row:
        schema = calls.schemas.get(self._name)
        if schema is None:
            [schema] = await self._run(calls.FIND_SCHEMA)
            calls.schemas[self._name] = schema
        with self._turn:
            return await self._run(call._replace(schema=schema))

    async def renew(self, call: Call) -> None:
        # There is no other connection. psycopg lets threads and tasks take turns on this one.
        with self._turn:
            if self._db.info.transaction_status.name == "IDLE":
                await self.fetch(call)

    def transaction(self) -> AbstractAsyncContextManager[object]:
        block = self._db.transaction()
        return block if self.is_async else AsAsync(block)

    @asynccontextmanager
    async def own_transaction(self) -> AsyncIterator[None]:
        await self.require_no_transaction()
        async with self.transaction():
            yield

    async def require_no_transaction(self) -> None:
        if not self._db.autocommit or self.in_transaction():
            raise TransactionError(
                "A lease needs a connection with autocommit=True and no open transaction, because"
                " the lease and each checkpoint must be committed before the outside call."
            )

    def in_transaction(self) -> bool:
        # A renewal makes the connection active, but in no transaction.
        with self._turn:
            return self._db.info.transaction_status.name in ("INTRANS", "INERROR")

    async def _run(self, call: Call) -> Row:
        return await _fetch_async(self._db, call) if self.is_async else _fetch(self._db, call)


def once(
    db: psycopg.Connection[Any],
    key: Key,
    *,
    scope: Key,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
) -> Block[Attempt]:
    """Run a block in a transaction whose writes commit only the first time that the key is used.

    If `db` has an open transaction, the block is a savepoint in it. Raises InProgress while another
    attempt has the key, and KeyReused if the key was used with another `request`.

    As a decorator it calls the function only the first time, and returns that call's result. `key`,
    `scope` and `request` may then be functions, which get the arguments of each call.
    """
    job = Job(key, scope, request, ttl, wait)
    return Block(job, lambda job: _jobs.once(PsycopgDatabase(db), job))


def leased(
    db: psycopg.Connection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
) -> Block[Lease]:
    """Hold the key for `lease` while a block does work outside the database.

    The end of the block finishes the key, and an exception releases it for the next attempt. `db`
    must be in autocommit mode. Raises what `once` raises, and LeaseLost after a takeover.

    `kind` names the work for `complete_abandoned`, and has the request stored until the finish.
    With either it or `renew_for`, or from the first step on, the lease is renewed for `renew_for`,
    which is 10 minutes by default.
    """
    return Block(
        Job(key, scope, request, ttl, wait),
        lambda job: _jobs.leased(PsycopgDatabase(db), job, Terms(lease, kind, renew_for)),
    )


def lookup(db: psycopg.Connection[Any], key: str, *, scope: str) -> KeyState:
    """Tell what became of a key, without claiming it."""
    return run_now(_lookup.lookup(PsycopgDatabase(db), key, scope))


def complete_abandoned(
    db: psycopg.Connection[Any],
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    limit: int = 100,
    renew_for: timedelta | None = None,
) -> Completion:
    """Take over up to `limit` abandoned keys of a kind, and finish each with `function(lease)`.

    A key whose function fails is logged, and left for the next run. Several runs may overlap.
    """
    terms = Terms(lease, kind, renew_for)
    return run_now(abandoned.complete_abandoned(PsycopgDatabase(db), function, terms, limit))
