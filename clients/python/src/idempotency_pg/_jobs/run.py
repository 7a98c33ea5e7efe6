"""once and leased, on any connection or session."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypedDict

from .._db.database import Database
from .._db.watch import OtherConnections, Watch
from .._lease.base import NO_LEASE, offering
from .._lease.claim import claim_in_transaction
from .._lease.nesting import pointing_to_the_leased_route
from .._lease.progress import as_stored, from_json, to_json
from .._lease.public import lend
from .._lease.settings import LeaseSettings, require_text
from .._lease.with_steps import LeaseWithSteps
from .._sql import calls
from .._sql.calls import Begin, Claim
from .._sql.errors import KeyReused

# For a decorator, a function of the arguments of each call.
Key = str | Callable[..., str]


class OnceOptions(TypedDict, total=False):
    request: object
    ttl: timedelta | None
    wait: timedelta | None
    other_connections: OtherConnections


class LeasedOptions(OnceOptions, total=False):
    kind: str | None
    renew_for: timedelta | None
    provider_ttl: timedelta


@dataclass(frozen=True)
class Job:
    key: Any
    scope: Any
    request: Any = None
    ttl: timedelta | None = None
    wait: timedelta | None = None
    other_connections: OtherConnections = "refuse"
    function: str | None = None
    """The name of a decorated function, which is part of the request."""

    def for_call(
        self, function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Job:
        key, scope, request = (
            value(*args, **kwargs) if callable(value) else value
            for value in (self.key, self.scope, self.request)
        )
        named = function if hasattr(function, "__qualname__") else type(function)
        name = f"{named.__module__}.{named.__qualname__}"
        return replace(self, key=key, scope=scope, request=request, function=name)

    def watch(self) -> Watch:
        return Watch(f"The job {self.function or repr(self.scope)}", self.other_connections)

    async def claim(self, db: Database, lease: timedelta | None = None) -> Claim:
        require_text(key=self.key, scope=self.scope)
        calls.require_durations(ttl=self.ttl, wait=self.wait)
        function = self.function.encode() if self.function else None
        request = to_json(self.request)
        begin = Begin(self.key, self.scope, request, function, self.ttl, self.wait, lease)
        try:
            return await claim_in_transaction(db, begin, "lease" if lease else "job")
        except KeyReused:
            if function is None:
                raise
        await db.end()
        # Version 0.3.0 stored no function's name, and neither does a `with` block.
        return await replace(self, function=None).claim(db, lease)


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
    watch = job.watch()
    try:
        claim = await job.claim(db)
        attempt = Attempt(claim)
        await db.mark()
        watch.start(db)
        with watch.watching(), offering(NO_LEASE):
            yield attempt
        watch.stop()
        if claim.outcome == "new":
            attempt.result = as_stored(attempt.result)
            await watch.require_intact()
            await db.record(calls.finish(job.key, job.scope, to_json(attempt.result)))
            await db.commit()
        else:
            # A block that forgot to ask is_new must still not commit twice.
            attempt.result = from_json(claim.response)
            await db.end()
            await db.commit_surroundings()
    finally:
        watch.stop()
        await db.end()


@asynccontextmanager
async def leased(db: Database, job: Job, settings: LeaseSettings) -> AsyncIterator[Any]:
    await db.require_no_transaction()
    try:
        watch, request = job.watch(), as_stored(job.request)
        with pointing_to_the_leased_route():
            claim = await job.claim(db, settings.lease)
        held = LeaseWithSteps(db, settings, job.scope, job.key, claim, request, watch)
        await db.commit(held.first_checkpoint())
    finally:
        await db.end()
    try:
        await db.let_go()
        held.start()
        with lend(held) as lease:
            yield lease
        if held.is_new:
            await held.end()
    except Exception:
        await held.release()
        raise
    finally:
        await held.close()
