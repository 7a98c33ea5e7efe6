"""One request to a guarded view, as FastAPI and Flask both handle it."""

from contextlib import AbstractContextManager

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from ..._http import guard
from ..._http.answer import Answer
from ..._http.guard import Guard
from ..._http.options import Options
from ..._http.problem import Problem
from ..._http.request import Arguments
from ..._lease.nesting import in_guarded_view
from ..._sql.errors import IdempotencyError, sqlstate
from ..strays import Strays
from .connection import is_unreachable
from .held import Current, HeldSession, as_current


class GuardedView(Current):
    """The view runs in `as_current`, between `begin` and `settle`. `close` always follows."""

    options: Options
    strays: Strays

    def __init__(self, options: Options, strays: Strays) -> None:
        super().__init__(options, strays)
        self.guard: Guard | None = None

    def begin(
        self, session: Session, key: str | None, scope: object, arguments: Arguments | None
    ) -> Answer | None:
        """Return a replay, or None if the view is to run."""
        self.held = held = HeldSession(session, self.options)
        try:
            self.guard = Guard(held, self.options, key, scope, arguments)
            replay = self.guard.begin()
        except BaseException:
            held.rollback()
            raise
        if replay:
            held.rollback()
        else:
            held.hold(has_key=key is not None)
        return replay

    def running(self) -> AbstractContextManager[object]:
        """Goes around the view's function alone."""
        return in_guarded_view(self.strays.route)

    def needs_flush(self) -> bool:
        return self.held is not None and self.held.needs_flush()

    def flush(self) -> None:
        assert self.held
        self.held.flush()

    def may_answer_with(self, error: Exception) -> bool:
        """Whether an exception may stand for a success, as a redirect after a commit does."""
        if isinstance(error, IdempotencyError | SQLAlchemyError) or sqlstate(error):
            return False
        return self.held is not None and self.held.asked_to_commit and not self.held.is_undone()

    def settle(self, answer: Answer) -> tuple[Answer | None, bool]:
        """Return a replay to send instead, if any, and whether the view's work has committed."""
        held = self.held
        assert held
        assert self.guard
        try:
            if answer.is_final:
                with as_current(self):
                    held.flush()
            held.release()
            done = answer.is_final and not held.has_failed()
            return self.guard.settle(answer), done
        finally:
            held.rollback()

    @property
    def needs_close(self) -> bool:
        return self.held is not None and self.held.is_open

    def close(self) -> None:
        if self.held:
            self.held.rollback()

    def report(self) -> None:
        if self.guard:
            self.guard.report()


def as_problem(error: Exception, options: Options) -> Problem | None:
    """Return the refusal for an exception, or None to leave it to the framework."""
    problem = guard.as_problem(error, options)
    return problem or (guard.unavailable(error) if is_unreachable(error) else None)
