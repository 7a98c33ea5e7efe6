"""`leased` on a second connection inside a guarded view, which works until the pool is full."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .._sql.errors import InProgress

logger = logging.getLogger("idempotency_pg")

_view: ContextVar[str | None] = ContextVar("idempotency_pg view", default=None)
_warned: set[str] = set()


@contextmanager
def in_guarded_view(name: str) -> Iterator[None]:
    """Goes around a view that runs in its key's transaction."""
    token = _view.set(name)
    try:
        yield
    finally:
        _view.reset(token)


@contextmanager
def pointing_to_the_leased_route() -> Iterator[None]:
    view = _view.get()
    if view is None:
        yield
        return
    advice = (
        f"The view {view} calls leased() while the guard holds a transaction open. Give @idempotent"
        " the option lease instead, and make the call with current_lease().step()."
    )
    try:
        yield
    except InProgress as error:
        raise InProgress(f"{error} {advice}") from None
    if view not in _warned:
        _warned.add(view)
        logger.warning("%s", advice)
