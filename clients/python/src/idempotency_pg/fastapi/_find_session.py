"""Which of a request's sessions is the one for the key."""

from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import ThreadLocalRegistry

from .._db.sqlalchemy.sessions import sync_session_of
from ._signature import ASYNC_SESSIONS, SYNC_SESSIONS, declared_below, declared_by

NEEDS_SESSION = (
    "A guarded view needs exactly one session among its dependencies: a Session if it is written"
    " with def, or an AsyncSession if it is written with async def. If there are several, or the"
    " guard cannot find it, name its dependency, as in session=get_session."
)


def find_session(is_async: bool, *groups: Iterable[object]) -> object:
    """Take it from the first group of values that has any."""
    kinds = ASYNC_SESSIONS if is_async else SYNC_SESSIONS
    for values in groups:
        sessions = {_own(value): value for value in values if isinstance(value, kinds)}
        if len(sessions) == 1:
            return sessions.popitem()[1]
        if sessions:
            break
    raise TypeError(NEEDS_SESSION)


def _own(session: Any) -> Session:
    if isinstance(session, scoped_session) and isinstance(session.registry, ThreadLocalRegistry):
        raise TypeError(
            "This scoped_session has a session for each thread, and FastAPI's requests share their"
            " threads. Give each request a Session of its own."
        )
    return sync_session_of(session)


def may_have_session(calls: list[Callable[..., Any]], is_async: bool) -> bool:
    """False means that every request would fail, unless the route's own dependencies help."""
    # With a Session in async def, a view that waits for a lock would block the event loop, which
    # the commit of the lock's holder needs.
    right, wrong = (ASYNC_SESSIONS, SYNC_SESSIONS) if is_async else (SYNC_SESSIONS, ASYNC_SESSIONS)
    below = (declared for call in calls for declared in declared_below(call))
    return any(each.may_be_session and not each.is_a(wrong) for each in below) or any(
        each.is_vague or each.is_a(right) for each in declared_by(calls[0])
    )
