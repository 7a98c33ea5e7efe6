"""What every runner does with a request: it claims the key, refuses or replays, and reports."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .._coroutines import run_now
from .._db.database import Database
from .._db.watch import Watch
from .._lease.spender import spender_above
from .._sql.calls import Begin, Claim
from .._sql.errors import (
    IdempotencyError,
    InProgress,
    Interrupted,
    InvalidInput,
    KeyReused,
    is_standby,
    is_transient,
    is_violation,
    sqlstate,
)
from .answer import Answer
from .key import Ask, as_text, names_nobody, read_key
from .options import Options, Outcome, OutcomeDetails
from .problem import Problem, as_problem, refusal, unavailable
from .request import StoredRequest, compared_by

_BAD_BODIES = {
    "22003": "A number in the body is out of range.",
    "22P02": "The body is not valid JSON.",
    "54001": "The body is nested too deeply.",
}


class Keyed(NamedTuple):
    """A request, as an adapter has read it. One without a key may be unread."""

    key: str | None
    scope: str
    stored: StoredRequest | None

    @staticmethod
    def of(
        key: str | None, scope: object, stored: StoredRequest | None, options: Options, ask: Ask
    ) -> "Keyed":
        if key is None or stored is None:
            return Keyed(None, str(scope), stored)
        if scope is None:
            raise TypeError("scope must return a str, not NoneType.")
        if names_nobody(text := as_text(scope, "scope")):
            raise IdempotencyError(
                f"The scope {text!r} was made from a user who is not authenticated, or from an"
                " object's address, so one client could get another's response. Authenticate the"
                " request before the guard runs, and return the user's id."
            )
        if options.request:
            stored = compared_by(stored, ask(options.request))
        elif options.key:
            stored = compared_by(stored)  # Two deliveries of one event may differ.
        return Keyed(key, str(text), stored)


def read_route_key(header: list[str], options: Options, ask: Ask) -> str | None:
    """Takes the key from a middleware above. If that has spent it, the view runs without one."""
    spender = spender_above()
    if spender and not spender.wait_for(spender.step_aside()) and not options.key:
        return None
    return read_key(header, options, ask)


class TryAgain(BaseException):
    """Rolls back the blocks around a finish. It is no error, so `except Exception` lets it by."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"The function answered {answer.status}.")
        self.answer = answer


class Runner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.keyed = Keyed(None, "", None)
        # Whatever stores nothing counts as rolled back.
        self.outcome: Outcome = "rolled_back"
        self.status: int | None = None

    async def claim(self, ask: Callable[[Begin], Awaitable[Claim]]) -> Claim:
        """Return a new claim or a replay. Raises a Problem to refuse."""
        try:
            claim = await self._claim_either_format(ask)
        except KeyReused:
            self.outcome = "reused"
            raise refusal("key-reused", "This key was used for another request.") from None
        except InProgress:
            self.outcome = "in_progress"
            raise refusal("in-progress", "A request with this key is in progress.") from None
        except Interrupted:
            self.outcome = "interrupted"
            problem = refusal(
                "interrupted",
                "An earlier attempt with this key did work, but its response was lost. The work is"
                " not repeated.",
            )
            problem.headers["Idempotent-Replayed"] = "true"
            raise problem from None
        except Exception as error:
            if detail := _BAD_BODIES.get(sqlstate(error) or ""):
                raise refusal("body-invalid", detail) from error
            if is_standby(error):
                await self._leave_standby()
                raise unavailable(error) from error
            if isinstance(error, InvalidInput):
                raise IdempotencyError(f"The key cannot be claimed: {error}") from error
            raise
        if claim.outcome == "replay":
            self.outcome, self.status = "replay", claim.response_status or 200
        return claim

    def arguments(self) -> Begin:
        (key, scope, stored), options = self.keyed, self.options
        assert key is not None
        assert stored
        body, lease = stored.request_body, options.lease
        return Begin(key, scope, stored.request, body, options.ttl, options.wait, lease, True)

    def refused(self, error: BaseException) -> BaseException:
        """Return what to raise in place of an exception."""
        problem = as_problem(error)
        self.status = problem.status if problem else None
        return problem or error

    def report(self) -> None:
        key, scope, stored = self.keyed
        if key is not None and stored:
            method, path = stored.target.method, stored.target.path.decode("latin-1")
            self.options.report(self.outcome, OutcomeDetails(key, scope, method, path, self.status))

    async def _claim_either_format(self, ask: Callable[[Begin], Awaitable[Claim]]) -> Claim:
        try:
            return await ask(self.arguments())
        except KeyReused:
            former = self.keyed.stored and self.keyed.stored.released_request_body
            if not former:
                raise
            try:
                claim = await ask(self.arguments()._replace(request_body=former))
            except (InProgress, Interrupted):
                raise KeyReused from None
            if claim.outcome != "replay":
                raise
            return claim

    async def _leave_standby(self) -> None: ...


class RouteRunner(Runner, ABC):
    """For a route's guard. `settle` or `fail` follows `begin`, and `close` follows those.

    The framework's code runs in `watch.watching`, and the view itself also in `running`.
    """

    db: Database

    def __init__(self, options: Options, name: str) -> None:
        super().__init__(options)
        self.name = name
        self.watch = Watch(f"The view {name}", options.other_connections)
        self.is_open = False
        self.is_done = False
        """Whether the view's work has committed."""

    async def begin(self, db: Database, keyed: Keyed) -> Answer | None:
        """Return a replay, or None if the view is to run."""
        self.db, self.keyed, self.is_open = db, keyed, True
        return await self._begin()

    @abstractmethod
    def running(self) -> AbstractContextManager[object]: ...

    def may_answer_with(self, error: Exception) -> bool:
        """Whether an exception may stand for a response, as one that follows a commit does."""
        is_failure = isinstance(error, IdempotencyError) or is_transient(error)
        return self.watch.is_active and not is_failure and self.db.owes_commit()

    @abstractmethod
    async def settle(self, answer: Answer) -> Answer:
        """The view has answered. Return that answer, or another to send in its place."""

    @abstractmethod
    async def fail(self, error: BaseException) -> Answer:
        """Something has raised. Return an answer to send, or else raise."""

    @abstractmethod
    async def close(self) -> None: ...

    async def conclude(self, answer: Answer) -> Answer:
        """`settle` and `close` in one, for a framework that pays a thread for each."""
        sent = await self.settle(answer)
        await self.close()
        return sent

    def respond(self, db: Database, keyed: Keyed, view: Callable[[], tuple[Any, Answer]]) -> Any:
        """All of it, for a synchronous framework. Return the view's response, or an Answer."""
        try:
            if replay := run_now(self.begin(db, keyed)):
                return replay
            with self.watch.watching(), self.running():
                response, answer = view()
            sent = run_now(self.settle(answer))
            return response if sent == answer else sent
        except (Exception, TryAgain) as error:
            return run_now(self.fail(error))
        finally:
            try:
                run_now(self.close())
            finally:
                self.report()

    @abstractmethod
    async def _begin(self) -> Answer | None: ...

    async def _claim(self, ask: Callable[[Begin], Awaitable[Claim]]) -> Claim:
        is_first = True

        async def ask_anew(begin: Begin) -> Claim:
            nonlocal is_first
            if not is_first:
                await self._start_over()
            is_first = False
            return await ask(begin)

        return await self.claim(ask_anew)

    async def _start_over(self) -> None:
        await self.db.end()
        self.db = self.db.afresh()

    async def _leave_standby(self) -> None:
        await self.db.disconnect()


def not_committed(error: Exception) -> Exception:
    """Return what to raise for an error of the finish or of its commit."""
    if isinstance(error, Problem) or is_transient(error) or not sqlstate(error):
        return error
    message = "The response could not be stored or committed."
    if is_violation(error):
        message += (
            f" A deferred constraint failed at the guard's commit: {str(error).splitlines()[0]}."
            " The view cannot catch that, since its own commit is only a savepoint. Guard it with"
            " the middleware instead, or run SET CONSTRAINTS ALL IMMEDIATE in the view."
        )
    elif sqlstate(error) == "42501":
        message += " A view's new role needs USAGE on the schema that has the idem_ functions."
    failure = IdempotencyError(message)
    failure.__cause__ = error
    return failure
