"""The job that finishes the keys whose clients never came back."""

import json
from typing import NamedTuple

from .._db.database import Database
from .._db.watch import Watch
from .._http.kept_request import KeptRequest
from .._http.leased import LeasedRoute, ToAnswer
from .._http.runner import TryAgain
from .._lease.progress import MARK, from_json
from .._lease.with_steps import Function, LeaseWithSteps
from .._log import logger
from .._options import Options
from .._sql import calls
from .._sql.calls import Claim
from .._sql.errors import IdempotencyError, sqlstate
from .run import working


class Completion(NamedTuple("Counts", [("completed", int), ("failed", int)])):
    """How many keys a run of `complete_abandoned` finished, and how many it left for the next."""

    overdue: int = 0
    """How many it left alone as too old. It is no member of the tuple, which programs unpack."""


async def run(
    db: Database, options: Options, function: Function, to_answer: ToAnswer | None
) -> Completion:
    due, overdue = await _list(db, options)
    for scope, key in overdue:
        logger.error(_OVERDUE, key, scope)
    completed = failed = 0
    for scope, key in due:
        try:
            if held := await _recover(db, options, key, scope, to_answer):
                async with working(held) as lease:
                    held.returned = await held.call(function, lease)
                completed += 1
        except (Exception, TryAgain):
            # Its release has moved the key to the end of the list.
            logger.exception("Could not complete the key %r of the scope %r.", key, scope)
            failed += 1
    await db.let_go()
    completion = Completion(completed, failed)
    completion.overdue = len(overdue)
    return completion


_OVERDUE = (
    "The key %r of the scope %r is too old to complete, since its provider may have forgotten it."
    " Ask the provider what became of it."
)


async def _list(db: Database, options: Options) -> list[list[list[str]]]:
    pattern = json.dumps({**MARK, "kind": options["kind"]})
    try:
        async with db.own_transaction():
            row = await db.fetch(calls.abandoned(pattern, options["limit"], options["max_age"]))
    except Exception as error:
        if sqlstate(error) != "42501":
            raise
        raise IdempotencyError(
            "To find abandoned keys, this role needs GRANT USAGE ON SCHEMA idempotency and GRANT"
            " SELECT (scope, key, status, created_at, expires_at, lease_expires_at, checkpoint) ON"
            " idempotency.keys."
        ) from error
    return [from_json(text) or [] for text in row]


async def _recover(
    db: Database, options: Options, key: str, scope: str, to_answer: ToAnswer | None
) -> LeaseWithSteps | None:
    """Since it was listed, the key may have been taken, finished, spent or used for other work."""
    try:
        await db.begin("lease")
        claim = Claim(key, scope, *await db.fetch(calls.recover(key, scope)))
        if claim.outcome != "new" or (await db.fetch(calls.lookup(key, scope)))[0] != "abandoned":
            return None
        await db.commit(calls.checkpoint(claim, None, options["lease"]))
    finally:
        await db.end()
    watch = Watch(f"The job for the kind {options['kind']!r}", options)
    held = LeaseWithSteps(db, options, claim, None, watch)
    work = held.progress.work
    if work.get("kind") != options["kind"]:
        await held.release()
        return None
    if "http" not in work:
        held.request = from_json(work.get("request"))
        return held
    if to_answer:
        return LeasedRoute(to_answer, db, options, claim, KeptRequest.of(work["http"]), watch)
    await held.release()
    raise TypeError(
        "This key belongs to a route. Import complete_abandoned from the module of its"
        " framework, such as idempotency_pg.fastapi."
    )
