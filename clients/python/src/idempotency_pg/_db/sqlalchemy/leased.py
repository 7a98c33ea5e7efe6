"""One request to a view that calls an outside service, as FastAPI and Flask both handle it."""

from collections.abc import Coroutine
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any, TypeVar

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from ..._coroutines import run_now
from ..._http.answer import Answer
from ..._http.guard import Guard
from ..._http.leased import LeasedRoute, ToAnswer
from ..._http.options import Options
from ..._http.problem import Problem
from ..._http.request import Arguments
from ..._lease.lease import lend
from ..._lease.waiting import Patience
from ..._sql.errors import IdempotencyError, sqlstate
from ..strays import Strays
from .database import SessionDatabase
from .held import HeldSession
from .sessions import flush_before_commit
from .settings import require_settings, settings_of
from .view import GuardedView

T = TypeVar("T")


class LeasedView(GuardedView):
    """The session is held only for the claim. With an AsyncSession, call it in a greenlet."""

    def __init__(
        self, options: Options, strays: Strays, to_answer: ToAnswer, is_async: bool = False
    ) -> None:
        super().__init__(options, strays)
        self._to_answer, self._is_async = to_answer, is_async
        self._route: LeasedRoute | None = None
        self._is_settled = False
        # A stream or an outer decorator may commit after the view's function has returned.
        self._observing = ExitStack()

    def begin(
        self, session: Session, key: str | None, scope: object, arguments: Arguments | None
    ) -> Answer | None:
        self._db = db = SessionDatabase(session, self._is_async)
        db.require_implicit()
        patience = Patience(self.options.wait)
        options = replace(self.options, wait=patience.wait)
        settings: set[str] = set()
        while True:
            held = HeldSession(session, options)
            settings |= settings_of(held.connection)
            try:
                self.guard = guard = Guard(held, options, key, scope, arguments)
                replay = guard.begin()
                if replay is None:
                    self._take_over(guard, held, settings)
                return replay
            except Problem:
                # The pause commits what the dependencies wrote, which the view may yet need.
                if guard.outcome != "in_progress" or not self._wait_for(patience.pause(db)):
                    raise
            finally:
                held.rollback()

    def _take_over(self, guard: Guard, held: HeldSession, settings: set[str]) -> None:
        route = LeasedRoute.after(guard, self._db, self._to_answer, self.strays)
        with self._db.keeping_objects():
            held.commit(route.first_checkpoint())
        self._route = route
        if settings:
            require_settings(self._db.join(), settings)
            self._wait_for(self._db.let_go())
        route.start(renew=True)
        self._observing.enter_context(self._db.observed(route))

    def running(self) -> AbstractContextManager[object]:
        assert self._route
        return lend(self._route)

    def needs_flush(self) -> bool:
        return self._db.session.is_active and self._db.needs_flush()

    def flush(self) -> None:
        flush_before_commit(self._db.session)

    def may_answer_with(self, error: Exception) -> bool:
        if isinstance(error, IdempotencyError | SQLAlchemyError) or sqlstate(error):
            return False
        return self._route is not None and not self._route.is_finished and self._db.owes_commit()

    def settle(self, answer: Answer) -> tuple[Answer | None, bool]:
        route, self._is_settled = self._route, True
        assert route
        self._observing.close()
        sent = self._wait_for(route.settle(answer))
        return (
            None if sent == answer else sent,
            route.outcome == "new" and not route.work_was_undone,
        )

    def fail(self, error: BaseException) -> Answer:
        if self._route is None or self._is_settled:
            raise error
        self._is_settled = True
        self._observing.close()
        return self._wait_for(self._route.fail(error))

    @property
    def needs_close(self) -> bool:
        return self._route is not None

    def close(self) -> None:
        if route := self._route:
            assert self.guard
            self._observing.close()
            self.guard.outcome = route.outcome
            if not self._is_settled:
                self._wait_for(route.release())
            self._wait_for(route.close())

    def _wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await_only(coroutine) if self._is_async else run_now(coroutine)
