"""Lets one body of code serve synchronous and asynchronous callers.

Jobs and leases are written as coroutines. On a synchronous connection nothing in them ever
suspends, so they run to their end with no event loop.
"""

from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise TypeError("An asynchronous connection was given to a synchronous function.")


class AsSync(Generic[T]):
    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return run_now(self._manager.__aenter__())

    def __exit__(self, *exception: Any) -> None:
        run_now(self._manager.__aexit__(*exception))


class AsAsync(Generic[T]):
    def __init__(self, manager: AbstractContextManager[T]) -> None:
        self._manager = manager

    async def __aenter__(self) -> T:
        return self._manager.__enter__()

    async def __aexit__(self, *exception: Any) -> bool | None:
        return self._manager.__exit__(*exception)
