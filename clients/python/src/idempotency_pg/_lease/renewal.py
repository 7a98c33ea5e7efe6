"""Renews a lease in the background, so that a slow provider causes no takeover."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from .._coroutines import run_now
from .._log import logger
from .._options import Options, seconds
from .._sql.errors import LeaseLost, sqlstate


class Renewal:
    def __init__(
        self, options: Options, renew: Callable[[], Awaitable[None]], is_async: bool
    ) -> None:
        self._deadline = time.monotonic() + seconds(options["renew_for"])
        self._interval, self._renew = seconds(options["lease"]) / 3, renew
        self._stop = asyncio.Event() if is_async else threading.Event()
        self._worker: threading.Thread | asyncio.Task[None] | None = None
        self.lost: LeaseLost | None = None

    def start(self) -> None:
        if time.monotonic() >= self._deadline:
            return
        if isinstance(self._stop, asyncio.Event):
            # In the application's context, a renewal would be taken for one of its statements.
            self._worker = Context().run(asyncio.create_task, self._run())
        else:
            thread = threading.Thread(target=lambda: run_now(self._run()), daemon=True)
            thread.name = "idempotency_pg renewal"
            thread.start()
            self._worker = thread

    async def stop(self) -> None:
        """Waits for a renewal that is under way, since it may be using the caller's connection."""
        self._stop.set()
        if isinstance(self._worker, threading.Thread):
            self._worker.join()
        elif self._worker:
            await asyncio.shield(self._worker)

    async def _is_due(self) -> bool:
        if isinstance(self._stop, threading.Event):
            self._stop.wait(self._interval)
        else:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stop.wait(), self._interval)
        return not self._stop.is_set() and time.monotonic() < self._deadline

    async def _run(self) -> None:
        while not self.lost and await self._is_due():
            try:
                await self._renew()
            except LeaseLost as error:
                self.lost = error
            except Exception as error:
                # While the key's row is locked, nobody can take the key over.
                if sqlstate(error) != "55P03":
                    logger.warning("Could not renew a lease. Trying again.", exc_info=True)
