"""`once` and `leased` on an asynchronous psycopg connection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg

from ._blocks import AsyncBlock
from ._calls import Claim
from ._jobs import Attempt, Job, Key, LeaseState, Undo
from ._psycopg import fetch_async, require_autocommit

__all__ = ["Lease", "leased", "once"]


class Lease(LeaseState):
    """What `leased` gives its block."""

    def __init__(
        self, db: psycopg.AsyncConnection[Any], job: Job, duration: timedelta, claim: Claim
    ) -> None:
        super().__init__(job, duration, claim)
        self._db = db

    async def save(self, progress: object = None) -> None:
        """Renew the lease, and store a JSON value as the checkpoint unless it is None."""
        await fetch_async(self._db, self._save(progress))
        self._saved(progress)

    async def finish(self, result: object = None) -> None:
        """Store the result now. Call it in the transaction that makes the final writes."""
        await fetch_async(self._db, self._finish(result))
        self._is_open = False


def once(
    db: psycopg.AsyncConnection[Any],
    key: Key,
    *,
    scope: Key,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
) -> AsyncBlock[Attempt]:
    """Like `idempotency_pg.once`, for `async with` or an async function."""
    return AsyncBlock(Job(key, scope, request, ttl, wait), lambda job: _once(db, job))


@asynccontextmanager
async def _once(db: psycopg.AsyncConnection[Any], job: Job) -> AsyncIterator[Attempt]:
    with suppress(Undo):
        async with db.transaction():
            attempt = Attempt(job.claim(await fetch_async(db, job.begin())))
            yield attempt
            await fetch_async(db, attempt._finish(job))


def leased(
    db: psycopg.AsyncConnection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
) -> AsyncBlock[Lease]:
    """Like `idempotency_pg.leased`, for `async with` or an async function."""
    return AsyncBlock(Job(key, scope, request, ttl, wait), lambda job: _leased(db, job, lease))


@asynccontextmanager
async def _leased(
    db: psycopg.AsyncConnection[Any], job: Job, lease: timedelta
) -> AsyncIterator[Lease]:
    require_autocommit(db)
    held = Lease(db, job, lease, job.claim(await fetch_async(db, job.begin_lease(lease))))
    try:
        yield held
        if held._is_open:
            await held.finish()
    except Exception:
        if held.is_new:
            with held._logging_failed_release():
                await fetch_async(db, held._release())
        raise
