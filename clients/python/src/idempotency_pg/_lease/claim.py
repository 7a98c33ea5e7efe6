"""Claiming a key, for every kind of guard.

Duplicates that waited for a lease inside idem_begin could take all the connections of a pool, and
the owner could then not finish. So they ask again and again, with no connection in between.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from .._db.database import Database, Purpose, Server
from .._sql.calls import Begin, Call, Claim, Row
from .._sql.errors import InProgress, Interrupted


async def claim_in_transaction(db: Database, begin: Begin, purpose: Purpose) -> Claim:
    """The caller ends the transaction, whatever happens."""

    async def fetch(call: Call) -> Row:
        await db.begin(purpose)
        return await db.fetch(call)

    async def let_go() -> None:
        await db.commit()  # The view may yet need what its dependencies wrote.
        await db.end()
        await db.let_go()

    return await _claim(db, begin, fetch, let_go)


async def claim_apart(db: Server, begin: Begin) -> Claim:
    return await _claim(db, begin, db.fetch_apart)


async def pause(db: Server, seconds: float) -> None:
    if db.is_async:
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)  # noqa: ASYNC251


async def _claim(
    db: Server,
    begin: Begin,
    fetch: Callable[[Call], Awaitable[Row]],
    let_go: Callable[[], Awaitable[None]] | None = None,
) -> Claim:
    deadline, interval = time.monotonic(), 0.01
    if begin.lease and begin.wait:
        deadline += begin.wait.total_seconds()
        begin = begin._replace(wait=min(begin.wait, timedelta(0)))  # A negative one is refused.
    name = f"The key {begin.key!r} of the scope {begin.scope!r}"
    while (claim := Claim.of(await fetch(begin.call()))).outcome == "in_progress":
        if (left := deadline - time.monotonic()) <= 0:
            raise InProgress(f"{name} is in progress.")
        if let_go:
            await let_go()
        await pause(db, min(interval, left))
        interval = min(interval * 2, 0.25)
    if claim.outcome not in ("new", "replay"):
        raise Interrupted(f"{name} was interrupted after it had done work, which is not repeated.")
    return claim
