"""Guards for work that is not an HTTP request, on any connection or session."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from .._db.database import Database, Undo
from .._lease.holder import Holder
from .._lease.lease import lend
from .._lease.nesting import pointing_to_the_leased_route
from .._lease.progress import as_stored, from_json, to_json
from .._lease.terms import Terms, require_text
from .._lease.waiting import Patience
from .._sql import calls
from .._sql.calls import Claim
from .._sql.errors import InProgress

# For a decorator, a function of the arguments of each call.
Key = str | Callable[..., str]


@dataclass(frozen=True)
class Job:
    key: Any
    scope: Any
    request: Any
    ttl: timedelta | None
    wait: timedelta | None

    def for_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> "Job":
        key, scope, request = (
            value(*args, **kwargs) if callable(value) else value
            for value in (self.key, self.scope, self.request)
        )
        return replace(self, key=key, scope=scope, request=request)

    async def claim(self, db: Database, lease: timedelta | None = None) -> Claim:
        require_text(key=self.key, scope=self.scope)
        calls.require_durations(ttl=self.ttl, wait=self.wait)
        call = calls.begin(
            self.key, self.scope, to_json(self.request), ttl=self.ttl, wait=self.wait, lease=lease
        )
        claim = Claim.of(await db.fetch(call))
        if claim.outcome == "in_progress":
            raise InProgress(f"The key {self.key!r} of the scope {self.scope!r} is in progress.")
        return claim


class Attempt:
    """What `once` gives its block."""

    def __init__(self, claim: Claim) -> None:
        self.is_new: bool = claim.outcome == "new"
        """Whether the work is still to be done."""
        self.result: Any = from_json(claim.response)
        """Set it to a JSON value when the attempt is new. A retry finds that value here."""

    def _return(self, value: object) -> None:
        self.result = value


@asynccontextmanager
async def once(db: Database, job: Job) -> AsyncIterator[Attempt]:
    with suppress(Undo):
        async with db.transaction():
            claim = await job.claim(db)
            attempt = Attempt(claim)
            yield attempt
            if claim.outcome != "new":
                # A block that forgot to ask is_new must still not commit twice.
                attempt.result = from_json(claim.response)
                raise Undo
            attempt.result = as_stored(attempt.result)
            await db.record(calls.finish(job.key, job.scope, to_json(attempt.result)))


@asynccontextmanager
async def leased(db: Database, job: Job, terms: Terms) -> AsyncIterator[Any]:
    await db.require_no_transaction()
    with pointing_to_the_leased_route():
        holder = await _take_lease(db, job, terms)
    try:
        await db.let_go()
        # Without these options a lease runs out as it always has, until the first step.
        holder.start(renew=terms.kind is not None or terms.renew_for is not None)
        with lend(holder) as lease:
            yield lease
        if holder.is_new:
            await holder.end()
    except Exception:
        await holder.release()
        raise
    finally:
        await holder.close()


async def _take_lease(db: Database, job: Job, terms: Terms) -> Holder:
    calls.require_durations(wait=job.wait)
    patience = Patience(job.wait)
    while True:
        try:
            async with db.own_transaction():
                claim = await replace(job, wait=patience.wait).claim(db, terms.lease)
                holder = Holder(db, terms, job.scope, job.key, claim, as_stored(job.request))
                if call := holder.first_checkpoint():
                    await db.record(call)
            return holder
        except InProgress:
            if not await patience.pause(db):
                raise
