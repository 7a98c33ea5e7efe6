"""Waiting for another attempt's lease.

Duplicates that waited inside idem_begin could take all the connections of a pool, and the owner
could then neither renew nor finish. So they ask again and again, with no connection in between.
"""

import asyncio
import time
from datetime import timedelta

from .._db.database import Database


class Patience:
    def __init__(self, wait: timedelta | None) -> None:
        self._deadline = time.monotonic() + (wait.total_seconds() if wait else 0)
        self._pause = 0.01
        self.wait = wait and min(wait, timedelta(0))
        """What to pass to idem_begin, which refuses a negative one."""

    async def pause(self, db: Database) -> bool:
        """Return whether to ask again."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            return False
        await db.let_go()
        if db.is_async:
            await asyncio.sleep(min(self._pause, left))
        else:
            time.sleep(min(self._pause, left))  # noqa: ASYNC251
        self._pause = min(self._pause * 2, 0.25)
        return True
