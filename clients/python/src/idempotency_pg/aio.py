"""For async functions: calls to a provider, and jobs on an asynchronous psycopg connection."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._db.psycopg import PsycopgDatabase
from ._jobs import abandoned, blocks
from ._jobs import lookup as _lookup
from ._jobs.abandoned import Completion, CompletionOptions
from ._jobs.blocks import AsyncBlock
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt, Key, LeasedOptions, OnceOptions
from ._lease.base import current_base_lease
from ._lease.public import AsyncLease as Lease

if TYPE_CHECKING:
    import psycopg
    from typing_extensions import Unpack


__all__ = ["Lease", "complete_abandoned", "leased", "lookup", "once", "provider_key", "spend"]


async def provider_key(name: str) -> str | None:
    """Like `idempotency_pg.provider_key`, with any framework and driver."""
    lease = current_base_lease()
    return await lease.on_loop(lease.provider_key(name)) if lease else None


async def spend() -> None:
    """Like `idempotency_pg.spend`, with any framework and driver."""
    if lease := current_base_lease():
        await lease.on_loop(lease.spend())


def once(
    db: psycopg.AsyncConnection[Any], key: Key, *, scope: Key, **options: Unpack[OnceOptions]
) -> AsyncBlock[Attempt]:
    """Like `idempotency_pg.once`, for `async with` or an async function."""
    return AsyncBlock(*blocks.once(lambda: PsycopgDatabase(db, True), key, scope, options))


def leased(
    db: psycopg.AsyncConnection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    **options: Unpack[LeasedOptions],
) -> AsyncBlock[Lease]:
    """Like `idempotency_pg.leased`, for `async with` or an async function."""
    return AsyncBlock(*blocks.leased(lambda: PsycopgDatabase(db, True), key, scope, lease, options))


async def lookup(db: psycopg.AsyncConnection[Any], key: str, *, scope: str) -> KeyState:
    """Like `idempotency_pg.lookup`."""
    return await _lookup.lookup(PsycopgDatabase(db, True), key, scope)


async def complete_abandoned(
    db: psycopg.AsyncConnection[Any],
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    **options: Unpack[CompletionOptions],
) -> Completion:
    """Like `idempotency_pg.complete_abandoned`, for an async function."""
    work = abandoned.complete_abandoned
    return await work(PsycopgDatabase(db, True), function, None, kind=kind, lease=lease, **options)
