"""The job that finishes the keys whose clients never came back."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from .._db.database import Database
from .._db.watch import OtherConnections, Watch
from .._http.kept_request import from_checkpoint
from .._http.leased import LeasedRoute, ToAnswer
from .._http.runner import TryAgain
from .._lease.progress import MARK, Progress, from_json
from .._lease.public import lend
from .._lease.settings import DEFAULT_PROVIDER_TTL, LeaseSettings
from .._lease.with_steps import LeaseWithSteps
from .._log import logger
from .._sql import calls
from .._sql.calls import Claim
from .._sql.errors import IdempotencyError, sqlstate


class CompletionOptions(TypedDict, total=False):
    limit: int
    max_age: timedelta
    renew_for: timedelta | None
    provider_ttl: timedelta
    other_connections: OtherConnections


class _Counts(NamedTuple):
    completed: int
    failed: int


class Completion(_Counts):
    """How many keys a run of `complete_abandoned` finished, and how many it left for the next."""

    overdue: int = 0
    """How many it left alone as too old. It is no member of the tuple, which programs unpack."""


async def complete_abandoned(
    db: Database,
    function: Callable[[Any], object],
    to_answer: ToAnswer | None,
    *,
    kind: str,
    lease: timedelta,
    limit: int = 100,
    max_age: timedelta = timedelta(hours=23),
    renew_for: timedelta | None = None,
    provider_ttl: timedelta = DEFAULT_PROVIDER_TTL,
    other_connections: OtherConnections = "refuse",
) -> Completion:
    settings = LeaseSettings(lease, kind, renew_for, provider_ttl)
    if kind is None:
        raise TypeError("kind must be a str, not None.")
    if not isinstance(limit, int) or limit < 1:
        raise ValueError(f"limit must be a positive number of keys, not {limit!r}.")
    if not isinstance(max_age, timedelta) or max_age <= timedelta(0):
        raise ValueError(f"max_age must be a positive datetime.timedelta, not {max_age!r}.")
    due, overdue = await _list(db, kind, limit, max_age)
    for scope, key in overdue:
        logger.error(
            "The key %r of the scope %r is too old to complete, since its provider may have"
            " forgotten it. Ask the provider what became of it.",
            key,
            scope,
        )
    completed = failed = 0
    for scope, key in due:
        watch = Watch(f"The job for the kind {kind!r}", other_connections)
        try:
            completed += await _complete(db, function, settings, scope, key, to_answer, watch)
        except (Exception, TryAgain):
            # Its release has moved the key to the end of the list.
            logger.exception("Could not complete the key %r of the scope %r.", key, scope)
            failed += 1
    await db.let_go()
    completion = Completion(completed, failed)
    completion.overdue = len(overdue)
    return completion


async def _list(db: Database, kind: str, limit: int, max_age: timedelta) -> list[list[list[str]]]:
    try:
        async with db.own_transaction():
            row = await db.fetch(
                calls.abandoned(json.dumps({**MARK, "kind": kind}), limit, max_age)
            )
    except Exception as error:
        if sqlstate(error) != "42501":
            raise
        raise IdempotencyError(
            "To find abandoned keys, this role needs GRANT USAGE ON SCHEMA idempotency and GRANT"
            " SELECT (scope, key, status, created_at, expires_at, lease_expires_at, checkpoint) ON"
            " idempotency.keys."
        ) from error
    return [from_json(text) or [] for text in row]


async def _recover(db: Database, scope: str, key: str, lease: timedelta) -> Claim | None:
    """Since it was listed, the key may have been taken, finished or spent."""
    try:
        await db.begin("lease")
        # idem_recover takes a spent key too, which shows only once its lease has run out.
        claim = Claim.of(await db.fetch(calls.recover(key, scope, timedelta(microseconds=1))))
        if claim.outcome != "new" or (await db.fetch(calls.standing(key, scope)))[0] != "abandoned":
            return None
        await db.commit(calls.checkpoint(key, scope, None, lease, claim.token))
        return claim
    finally:
        await db.end()


async def _complete(
    db: Database,
    function: Callable[[Any], object],
    settings: LeaseSettings,
    scope: str,
    key: str,
    to_answer: ToAnswer | None,
    watch: Watch,
) -> bool:
    if (claim := await _recover(db, scope, key, settings.lease)) is None:
        return False
    work = Progress.read(claim.checkpoint).work
    held = LeaseWithSteps(db, settings, scope, key, claim, from_json(work.get("request")), watch)
    try:
        if work.get("kind") != settings.kind:
            await held.release()
            return False
        if "http" in work:
            if to_answer is None:
                raise TypeError(
                    "This key belongs to a route. Import complete_abandoned from the module of its"
                    " framework, such as idempotency_pg.fastapi."
                )
            request = from_checkpoint(work["http"])
            held = LeasedRoute(db, settings, scope, key, claim, request, watch, to_answer)
        await db.let_go()
        held.start()
        with lend(held) as lease:
            result = await held.call(function, lease)
        await held.end(result)
        return True
    except (Exception, TryAgain):
        await held.release()
        raise
    finally:
        await held.close()
