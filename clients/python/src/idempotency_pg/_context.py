"""Context variables, through which code deep inside the application finds its guard."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    # A token could not be used if the block ended in another task, as a test's fixture may.
    outer = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(outer)
