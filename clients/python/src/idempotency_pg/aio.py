"""For async functions: calls to a provider, and jobs on an asynchronous psycopg connection."""

from typing import Any

from ._coroutines import Pending
from ._db.psycopg import PsycopgDatabase
from ._jobs.abandoned import Completion
from ._jobs.api import Jobs
from ._jobs.lookup import KeyState
from ._lease.base import current_holder
from ._lease.public import AsyncLease as Lease

__all__ = ["Lease", "complete_abandoned", "leased", "lookup", "once", "provider_key", "spend"]

_api = Jobs[Any, Pending[KeyState], Pending[Completion]](
    lambda db: PsycopgDatabase(db, is_async=True), is_async=lambda db: True
)
once, leased, lookup = _api.once, _api.leased, _api.lookup
complete_abandoned = _api.complete_abandoned


async def provider_key(name: str) -> str | None:
    """Like `idempotency_pg.provider_key`, with any framework and driver."""
    return await holder.on_loop(holder.provider_key(name)) if (holder := current_holder()) else None


async def spend() -> None:
    """Like `idempotency_pg.spend`, with any framework and driver."""
    if holder := current_holder():
        await holder.on_loop(holder.spend())
