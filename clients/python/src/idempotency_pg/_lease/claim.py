"""Claiming a key, for every kind of guard.

Duplicates that waited for a lease inside idem_begin could take all the connections of a pool, and
the owner could then not finish. So they ask again and again, with no connection in between.
"""

import time
from datetime import timedelta

from .._db.database import Database, Purpose, Server
from .._sql.calls import Begin, Claim
from .._sql.errors import InProgress, Interrupted


async def claim_key(db: Server, begin: Begin, purpose: Purpose | None = None) -> Claim:
    """With a purpose it begins a transaction, which the caller ends whatever happens."""
    deadline, interval = time.monotonic(), 0.01
    if begin.lease and begin.wait:
        deadline += begin.wait.total_seconds()
        begin = begin._replace(wait=timedelta(0))
    name = f"The key {begin.key!r} of the scope {begin.scope!r}"
    own = db if purpose and isinstance(db, Database) else None
    while True:
        if own and purpose:
            await own.begin(purpose)
        row = await (own.fetch if own else db.fetch_apart)(begin.call())
        if row[0] in ("new", "replay"):
            return Claim(begin.key, begin.scope, *row[:8])
        if row[0] != "in_progress":
            raise Interrupted(f"{name} was interrupted after some work, which is not repeated.")
        if (left := deadline - time.monotonic()) <= 0:
            raise InProgress(f"{name} is in progress.")
        if own:
            await own.commit()  # The view may yet need what its dependencies wrote.
            await own.end()
            await own.let_go()
        await db.pause(min(interval, left))
        interval = min(interval * 2, 0.25)
