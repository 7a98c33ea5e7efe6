"""Through this, code deep inside the application finds the guards above it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Context(NamedTuple):
    watch: Any = None
    """The Watch of the innermost route or job."""
    spender: Any = None
    """The middleware's."""
    is_apart: bool = False
    holder: Any = None
    """What `provider_key` and `spend` reach, or the reason why they cannot work."""
    lease: Any = None
    """What `current_lease` returns."""
    exchange: Any = None
    """The request of a guarded view of FastAPI's."""


_context = ContextVar("idempotency_pg", default=Context())  # noqa: B039
context = _context.get


@contextmanager
def within(**changes: object) -> Iterator[None]:
    # A token could not be used if the block ended in another task, as a test's fixture may.
    outer = context()
    _context.set(outer._replace(**changes))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _context.set(outer)


def apart() -> AbstractContextManager[None]:
    """Goes around writes that a retry may repeat, such as a request log.

    They spend no key, and no guard refuses them. The block must contain their commit.

        with apart():
            RequestLog.objects.create(path=request.path)
    """
    return within(is_apart=True)
