"""`leased` on a second connection inside a guarded view, which works until the pool is full."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from .._context import holding
from .._log import warn_once
from .._sql.errors import InProgress

_view: ContextVar[str | None] = ContextVar("idempotency_pg view", default=None)


def in_guarded_view(name: str) -> AbstractContextManager[None]:
    """Goes around a view that runs in its key's transaction."""
    return holding(_view, name)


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
    warn_once(advice)
