"""once and leased, on any connection or session."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from .._db.database import Database
from .._db.watch import Watch
from .._http.runner import TryAgain
from .._lease.base import NO_LEASE
from .._lease.claim import claim_key
from .._lease.progress import as_stored, from_json, to_json
from .._lease.public import lend
from .._lease.with_steps import LeaseWithSteps
from .._log import warn_once
from .._options import Options, require_text
from .._sql import calls
from .._sql.calls import Begin, Claim
from .._sql.errors import InProgress, KeyReused

# For a decorator, a function of the arguments of each call.
Key = str | Callable[..., str]


class Job(NamedTuple):
    key: Any
    scope: Any
    request: Any
    options: Options
    function: str | None = None
    """The name of a decorated function, which is part of the request."""

    def for_call(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Job":
        key, scope, request = (v(*args, **kwargs) if callable(v) else v for v in self[:3])
        named: Any = function if hasattr(function, "__qualname__") else type(function)
        return Job(key, scope, request, self.options, f"{named.__module__}.{named.__qualname__}")

    def watch(self) -> Watch:
        return Watch(f"The job {self.function or repr(self.scope)}", self.options)

    async def claim(self, db: Database) -> Claim:
        key, scope, request, options, function = self
        require_text(key=key, scope=scope)
        name, lease = function.encode() if function else None, options["lease"]
        begin = Begin(key, scope, to_json(request), name, options["ttl"], options["wait"], lease)
        try:
            return await claim_key(db, begin, "lease" if lease else "job")
        except KeyReused:
            if function is None:
                raise
        await db.end()
        # Version 0.3.0 stored no function's name, and neither does a `with` block.
        return await self._replace(function=None).claim(db)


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
        attempt = Attempt(claim := await job.claim(db))
        await db.mark()
        watch.start(db)
        with watch.watching(holder=NO_LEASE):
            yield attempt
        watch.stop()
        if claim.outcome == "new":
            attempt.result = as_stored(attempt.result)
            await watch.require_intact()
            await db.record(calls.finish(claim, to_json(attempt.result)))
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
async def leased(db: Database, job: Job) -> AsyncIterator[Any]:
    await db.require_no_transaction()
    watch, advice = job.watch(), ""
    # On a second connection, that works until the pool is full.
    if watch.outer and watch.outer.is_active and not watch.outer.is_leased:
        advice = (
            f"{watch.outer.name} calls leased() while its guard holds a transaction open. Take"
            " steps under one lease instead, which for a view is @idempotent with the option lease."
        )
        warn_once(advice)
    try:
        request = as_stored(job.request)
        held = LeaseWithSteps(db, job.options, await job.claim(db), request, watch)
        await db.commit(held.first_checkpoint())
    except InProgress as error:
        raise InProgress(f"{error} {advice}".strip()) from None
    finally:
        await db.end()
    async with working(held) as lease:
        yield lease


@asynccontextmanager
async def working(held: LeaseWithSteps) -> AsyncIterator[Any]:
    """Goes around the application's code, once the claim has committed."""
    try:
        await held.db.let_go()
        held.start()
        with lend(held) as lease:
            yield lease
        if held.is_new:
            await held.end()
    except (Exception, TryAgain):
        await held.release()
        raise
    finally:
        await held.close()
