"""What every runner does with a request: it claims the key, refuses or replays, and reports."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, NamedTuple

from .._coroutines import run_now
from .._db.database import Database, Purpose, Server
from .._db.watch import Watch
from .._lease.claim import claim_key
from .._lease.spender import spender_above
from .._log import logger
from .._sql import errors
from .._sql.calls import Begin, Claim
from .._sql.errors import IdempotencyError, InProgress, Interrupted, KeyReused, sqlstate
from .answer import Answer
from .incoming import Incoming
from .key import as_text, names_nobody, read_key
from .problem import Problem, as_problem, refusal, unavailable
from .request import StoredRequest, compared_by

Connect = Callable[[], Database]
Outcome = Literal["new", "replay", "in_progress", "reused", "interrupted", "rolled_back"]

_INTERRUPTED = "An earlier attempt did work, but its response was lost. The work is not repeated."
_REFUSALS: dict[type, tuple[Outcome, str, str]] = {
    KeyReused: ("reused", "key-reused", "This key was used for another request."),
    InProgress: ("in_progress", "in-progress", "A request with this key is in progress."),
    Interrupted: ("interrupted", "interrupted", _INTERRUPTED),
}
_BAD_BODIES = {
    "22003": "A number in the body is out of range.",
    "22P02": "The body is not valid JSON.",
    "54001": "The body is nested too deeply.",
}


class OutcomeDetails(NamedTuple):
    """The second argument of `on_outcome`, if that function takes two."""

    key: str
    scope: str
    method: str
    path: str
    status: int | None
    """None if an exception was left to the framework."""


class TryAgain(BaseException):
    """Rolls back the blocks around a finish. It is no error, so `except Exception` lets it by."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"The function answered {answer.status}.")
        self.answer = answer


class Runner:
    db: Server

    def __init__(self, incoming: Incoming) -> None:
        self.incoming, self.options = incoming, incoming.options
        self.arguments: Begin | None = None
        """Is set once the request is known to have a key."""
        self.stored: StoredRequest | None = None
        self.outcome: Outcome = "rolled_back"  # That stands for whatever stores nothing.
        self.status: int | None = None

    async def identify(self, key: str, scope: str) -> None:
        options, stored = self.options, await self.incoming.stored()
        assert stored
        if options["request"]:
            stored = compared_by(stored, await self.incoming.ask(options["request"]))
        elif options["key"]:
            stored = compared_by(stored)  # Two deliveries of one event may differ.
        times, self.stored = (options["ttl"], options["wait"], options["lease"]), stored
        self.arguments = Begin(key, scope, stored.request, stored.request_body, *times, True)

    async def claim(self, purpose: Purpose | None = None) -> Claim:
        """Return a new claim or a replay. Raises a Problem to refuse."""
        try:
            claim = await self._claim_either_format(purpose)
        except Exception as error:
            if type(error) in _REFUSALS:
                self.outcome, name, detail = _REFUSALS[type(error)]
                raise refusal(name, detail) from None
            if (code := sqlstate(error) or "") in _BAD_BODIES:
                raise refusal("body-invalid", _BAD_BODIES[code]) from error
            if errors.is_standby(error):
                await self.db.disconnect()
                raise unavailable(error) from error
            if isinstance(error, errors.InvalidInput):
                raise IdempotencyError(f"The key cannot be claimed: {error}") from error
            raise
        if claim.outcome == "replay":
            self.outcome, self.status = "replay", claim.response_status or 200
        return claim

    def refused(self, error: BaseException) -> BaseException:
        """Return what to raise in place of an exception."""
        problem = as_problem(error)
        self.status = problem.status if problem else None
        return problem or error

    def report(self) -> None:
        if (function := self.options["on_outcome"]) and self.arguments and self.stored:
            (key, scope, *_), (method, path, _query) = self.arguments, self.stored.target
            details = OutcomeDetails(key, scope, method, path.decode("latin-1"), self.status)
            try:
                function(self.outcome, details)
            except Exception:
                # The work may have committed, so the response has to go out.
                logger.exception("on_outcome failed.")

    async def _claim_either_format(self, purpose: Purpose | None) -> Claim:
        assert self.arguments
        try:
            return await claim_key(self.db, self.arguments, purpose)
        except KeyReused:
            if not (former := self.stored and self.stored.released_request_body):
                raise
            await self._start_over()
            with suppress(InProgress, Interrupted):
                again = self.arguments._replace(request_body=former)
                if (claim := await claim_key(self.db, again, purpose)).outcome == "replay":
                    return claim
            raise

    async def _start_over(self) -> None: ...


class RouteRunner(Runner, ABC):
    """For a route's guard. `settle` or `fail` follows `begin`, and `close` follows those.

    The framework's code runs in `watch.watching`, and the view itself also in `running`.
    """

    db: Database

    def __init__(self, incoming: Incoming, name: str, to_answer: Callable[[Any], Answer]) -> None:
        super().__init__(incoming)
        self.watch, self._to_answer = Watch(f"The view {name}", self.options), to_answer
        self.is_open = self.is_spent_above = False
        self.is_done = False
        """Whether the view's work has committed."""

    async def begin(self, connect: Connect, get_scope: Callable[[], object]) -> Answer | None:
        """Return a replay, or None if the view is to run."""
        self.stored = await self.incoming.stored()
        # The middleware will store the response under a key that it has spent.
        is_keyless = self.is_spent_above and not self.options["key"]
        key, scope = None if is_keyless else await read_key(self.incoming), get_scope()
        if key is not None:
            if scope is None:
                raise TypeError("scope must return a str, not NoneType.")
            if names_nobody(text := as_text(scope, "scope")):
                raise IdempotencyError(
                    f"The scope {text!r} was made from a user who is not authenticated, or from an"
                    " object's address, so one client could get another's response. Authenticate"
                    " the request before the guard runs, and return the user's id."
                )
            await self.identify(key, str(scope))
        self.db, self.is_open = connect(), True  # The scope may have chosen the database.
        return await self._begin(str(scope))

    def respond(
        self,
        connect: Connect,
        get_scope: Callable[[], object],
        view: Callable[[], tuple[Any, Answer]],
    ) -> Any:
        """All of it, for a synchronous framework. Return the view's response, or an Answer."""
        try:
            if spender := spender_above():
                self.is_spent_above = not spender.wait_for(spender.step_aside())
            if replay := run_now(self.begin(connect, get_scope)):
                return replay
            with self.running():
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

    def may_answer_with(self, error: Exception) -> bool:
        """Whether an exception may stand for a response, as one that follows a commit does."""
        is_failure = isinstance(error, IdempotencyError) or errors.is_transient(error)
        return self.watch.is_active and not is_failure and self.db.owes_commit()

    @abstractmethod
    def running(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    async def settle(self, answer: Answer) -> Answer:
        """The view has answered. Return that answer, or another to send in its place."""

    @abstractmethod
    async def fail(self, error: BaseException) -> Answer:
        """Something has raised. Return an answer to send, or else raise."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _begin(self, scope: str) -> Answer | None: ...

    async def _start_over(self) -> None:
        await self.db.end()
        self.db = self.db.afresh()


def not_committed(error: Exception) -> Exception:
    """Return what to raise for an error of the finish or of its commit."""
    if isinstance(error, Problem) or errors.is_transient(error) or not sqlstate(error):
        return error
    message = "The response could not be stored or committed."
    if errors.is_violation(error):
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
