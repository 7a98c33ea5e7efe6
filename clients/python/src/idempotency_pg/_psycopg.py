"""`once` and `leased` on a psycopg connection."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from . import _calls, _jobs
from ._blocks import Block
from ._errors import TransactionError
from ._jobs import Attempt, Job, Key, Lease

if TYPE_CHECKING:
    import psycopg


# A connection's own cursors may bind on the client, which would put requests and tokens in the
# server's log.
def fetch(db: psycopg.Connection[Any], call: _calls.Call) -> _calls.Row:
    from psycopg import RawCursor, rows

    with _calls.job_errors(), RawCursor(db, row_factory=rows.tuple_row) as cursor:
        [row] = cursor.execute(call.sql, call.values).fetchall()
        return row


async def fetch_async(db: psycopg.AsyncConnection[Any], call: _calls.Call) -> _calls.Row:
    from psycopg import AsyncRawCursor, rows

    with _calls.job_errors():
        async with AsyncRawCursor(db, row_factory=rows.tuple_row) as cursor:
            await cursor.execute(call.sql, call.values)
            [row] = await cursor.fetchall()
            return row


def require_autocommit(db: psycopg.BaseConnection[Any]) -> None:
    if not db.autocommit or db.info.transaction_status.name != "IDLE":
        raise TransactionError(
            "leased() needs a connection with autocommit=True and no open transaction, because the"
            " lease and each checkpoint must be committed before the outside call."
        )


@dataclass
class _Database:
    db: psycopg.Connection[Any]

    def fetch(self, call: _calls.Call) -> _calls.Row:
        return fetch(self.db, call)

    def transaction(self) -> AbstractContextManager[object]:
        return self.db.transaction()

    def outermost_transaction(self) -> AbstractContextManager[object]:
        require_autocommit(self.db)
        return self.db.transaction()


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
    return Block(Job(key, scope, request, ttl, wait), lambda job: _jobs.once(_Database(db), job))


def leased(
    db: psycopg.Connection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
) -> Block[Lease]:
    """Hold the key for `lease` while a block does work outside the database.

    The end of the block finishes the key, and an exception releases it for the next attempt. `db`
    must be in autocommit mode. Raises what `once` raises, and LeaseLost after a takeover.
    """
    job = Job(key, scope, request, ttl, wait)
    return Block(job, lambda job: _jobs.leased(_Database(db), job, lease))
