"""Lets one body of code serve synchronous and asynchronous callers.

Guards are written as coroutines. On a synchronous connection nothing in them ever suspends, so
they run to their end with no event loop.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


def run_now(coroutine: Pending[T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise TypeError("An asynchronous connection was given to a synchronous function.")
