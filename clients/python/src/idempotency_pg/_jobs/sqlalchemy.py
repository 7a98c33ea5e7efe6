"""Runs a job on a session of any kind."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from .._coroutines import run_now
from .._db.sqlalchemy.database import SessionDatabase
from .._db.sqlalchemy.sessions import AnySession, sync_session_of
from .._http.leased import ToAnswer
from . import abandoned

if TYPE_CHECKING:
    from typing_extensions import Unpack


def is_async(session: AnySession) -> bool:
    # A scoped session must not be asked for its session yet: Flask's has none outside a request.
    return any(kind.__module__.startswith("sqlalchemy.ext.asyncio") for kind in type(session).mro())


def database_of(session: AnySession) -> SessionDatabase:
    return SessionDatabase(sync_session_of(session), is_async(session))


def run_on(session: AnySession, work: Callable[[SessionDatabase], Coroutine[Any, Any, Any]]) -> Any:
    """Return the result, or for an asynchronous session the coroutine that gives it."""
    coroutine = work(database_of(session))
    return coroutine if is_async(session) else run_now(coroutine)


class CompleteAbandoned(Protocol):
    def __call__(
        self,
        session: AnySession,
        function: Callable[[Any], object],
        *,
        kind: str,
        lease: timedelta,
        **options: Unpack[abandoned.CompletionOptions],
    ) -> Any: ...


def completer(to_answer: ToAnswer | None) -> CompleteAbandoned:
    """Each framework has its own, since only it can store what its views return."""

    def complete_abandoned(
        session: AnySession,
        function: Callable[[Any], object],
        *,
        kind: str,
        lease: timedelta,
        **options: Unpack[abandoned.CompletionOptions],
    ) -> Any:
        """Like `idempotency_pg.complete_abandoned`. Await it if the session is asynchronous."""
        work = abandoned.complete_abandoned
        return run_on(
            session, lambda db: work(db, function, to_answer, kind=kind, lease=lease, **options)
        )

    return complete_abandoned
