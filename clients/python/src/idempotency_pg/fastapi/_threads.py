"""Running a runner's coroutine without blocking the event loop."""

from collections.abc import Callable
from typing import Any

import anyio

from .._coroutines import Pending, T, run_now


async def in_thread(function: Callable[[Any], T], argument: object) -> T:
    # Threads that wait for a connection must not keep this one from giving its own back.
    return await anyio.to_thread.run_sync(function, argument, limiter=anyio.CapacityLimiter(1))


async def run(coroutine: Pending[T], is_async: bool, drive: Callable[[Any], T] = run_now) -> T:
    return await (coroutine if is_async else in_thread(drive, coroutine))
