"""The job that finishes the keys whose clients never came back."""

import json
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from .._db.database import Database
from .._http.kept_request import from_stored
from .._http.leased import LeasedRoute, ToAnswer, TryAgain
from .._lease.holder import Holder
from .._lease.lease import lend
from .._lease.progress import MARK, Progress, from_json
from .._lease.terms import Terms
from .._sql import calls
from .._sql.calls import Claim
from .._sql.errors import IdempotencyError, sqlstate

logger = logging.getLogger("idempotency_pg")


class Completion(NamedTuple):
    """How many keys a run of `complete_abandoned` finished, and how many it left for the next."""

    completed: int
    failed: int


async def complete_abandoned(
    db: Database,
    function: Callable[[Any], object],
    terms: Terms,
    limit: int,
    to_answer: ToAnswer | None = None,
) -> Completion:
    if terms.kind is None:
        raise TypeError("kind must be a str, not None.")
    if not isinstance(limit, int) or limit < 1:
        raise ValueError(f"limit must be a positive number of keys, not {limit!r}.")
    completed = failed = 0
    for scope, key in await _list(db, terms.kind, limit):
        try:
            completed += await _complete(db, function, terms, scope, key, to_answer)
        except (Exception, TryAgain):
            # Its release has moved the key to the end of the list.
            logger.exception("Could not complete the key %r of the scope %r.", key, scope)
            failed += 1
    await db.let_go()
    return Completion(completed, failed)


async def _list(db: Database, kind: str, limit: int) -> list[list[str]]:
    try:
        async with db.own_transaction():
            [text] = await db.fetch(calls.abandoned(json.dumps({**MARK, "kind": kind}), limit))
    except Exception as error:
        if sqlstate(error) != "42501":
            raise
        raise IdempotencyError(
            "To find abandoned keys, this role needs GRANT USAGE ON SCHEMA idempotency and GRANT"
            " SELECT (scope, key, status, expires_at, lease_expires_at, checkpoint) ON"
            " idempotency.keys."
        ) from error
    return from_json(text) or []


async def _complete(
    db: Database,
    function: Callable[[Any], object],
    terms: Terms,
    scope: str,
    key: str,
    to_answer: ToAnswer | None,
) -> bool:
    async with db.own_transaction():
        claim = Claim.of(await db.fetch(calls.recover(key, scope, terms.lease)))
    # Since it was listed, the key may have been taken, finished, or deleted and used again.
    if claim.outcome != "new":
        return False
    work = Progress.read(claim.checkpoint).work
    holder = Holder(db, terms, scope, key, claim, from_json(work.get("request")))
    try:
        if work.get("kind") != terms.kind:
            await holder.release()
            return False
        if "http" in work:
            if to_answer is None:
                raise TypeError(
                    "This key belongs to a route. Import complete_abandoned from the module of its"
                    " framework, such as idempotency_pg.fastapi."
                )
            request = from_stored(work["http"])
            holder = LeasedRoute(db, terms, scope, key, claim, request, to_answer)
        await db.let_go()
        holder.start(renew=True)
        with lend(holder) as lease:
            result = await holder.call(function, lease)
        await holder.end(result)
        return True
    except (Exception, TryAgain):
        await holder.release()
        raise
    finally:
        await holder.close()
