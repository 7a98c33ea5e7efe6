"""Renews a lease in the background, so that a slow provider causes no takeover."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from .._coroutines import run_now
from .._log import logger
from .._sql.errors import LeaseLost, sqlstate
from .settings import DEFAULT_RENEW_FOR, LeaseSettings


class Renewal:
    def __init__(self, settings: LeaseSettings, renew: Callable[[], Awaitable[None]]) -> None:
        limit = DEFAULT_RENEW_FOR if settings.renew_for is None else settings.renew_for
        self._deadline = time.monotonic() + limit.total_seconds()
        self._interval = settings.lease.total_seconds() / 3
        self._renew = renew
        self._thread: tuple[threading.Thread, threading.Event] | None = None
        self._task: tuple[asyncio.Task[None], asyncio.Event] | None = None
        self.lost: LeaseLost | None = None

    def start(self, is_async: bool) -> None:
        if time.monotonic() >= self._deadline:
            return
        if is_async:
            self._start_task(asyncio.Event())
        else:
            self._start_thread(threading.Event())

    async def stop(self) -> None:
        """Waits for a renewal that is under way, since it may be using the caller's connection."""
        if self._thread:
            self._thread[1].set()
            self._thread[0].join()
        elif self._task:
            self._task[1].set()
            await asyncio.shield(self._task[0])

    def _start_thread(self, stop: threading.Event) -> None:
        async def pause() -> bool:
            return stop.wait(self._interval)

        thread = threading.Thread(
            target=lambda: run_now(self._run(pause)), name="idempotency_pg renewal", daemon=True
        )
        thread.start()
        self._thread = thread, stop

    def _start_task(self, stop: asyncio.Event) -> None:
        async def pause() -> bool:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stop.wait(), self._interval)
            return stop.is_set()

        # In the application's context, a renewal would be taken for one of its statements.
        self._task = Context().run(asyncio.create_task, self._run(pause)), stop

    async def _run(self, pause: Callable[[], Awaitable[bool]]) -> None:
        while not await pause() and time.monotonic() < self._deadline:
            try:
                await self._renew()
            except LeaseLost as error:
                self.lost = error
                return
            except Exception as error:
                # While the key's row is locked, nobody can take the key over.
                if sqlstate(error) != "55P03":
                    logger.warning("Could not renew a lease. Trying again.", exc_info=True)
