"""Jobs on an asynchronous psycopg connection."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import psycopg

from ._db.psycopg import PsycopgDatabase
from ._jobs import abandoned
from ._jobs import lookup as _lookup
from ._jobs import run as _jobs
from ._jobs.abandoned import Completion
from ._jobs.blocks import AsyncBlock
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt, Job, Key
from ._lease.lease import AsyncLease as Lease
from ._lease.terms import Terms

__all__ = ["Lease", "complete_abandoned", "leased", "lookup", "once"]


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
    job = Job(key, scope, request, ttl, wait)
    return AsyncBlock(job, lambda job: _jobs.once(PsycopgDatabase(db, True), job))


def leased(
    db: psycopg.AsyncConnection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
) -> AsyncBlock[Lease]:
    """Like `idempotency_pg.leased`, for `async with` or an async function."""
    return AsyncBlock(
        Job(key, scope, request, ttl, wait),
        lambda job: _jobs.leased(PsycopgDatabase(db, True), job, Terms(lease, kind, renew_for)),
    )


async def lookup(db: psycopg.AsyncConnection[Any], key: str, *, scope: str) -> KeyState:
    """Like `idempotency_pg.lookup`."""
    return await _lookup.lookup(PsycopgDatabase(db, True), key, scope)


async def complete_abandoned(
    db: psycopg.AsyncConnection[Any],
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    limit: int = 100,
    renew_for: timedelta | None = None,
) -> Completion:
    """Like `idempotency_pg.complete_abandoned`, for an async function."""
    terms = Terms(lease, kind, renew_for)
    return await abandoned.complete_abandoned(PsycopgDatabase(db, True), function, terms, limit)
