"""The guard's decisions for one request.

There is no savepoint around the view, since every request would pay for it. If the view leaves the
transaction broken and declines, the guard rolls everything back and claims the key again, which is
safe because the work is gone too.
"""

import logging
from typing import Protocol

from .._db.watch import Watch, is_conflict, is_unavailable
from .._sql import calls
from .._sql.calls import Call, Claim, Row
from .._sql.errors import IdempotencyError, KeyReused, TransactionError, causes, sqlstate
from .._sql.standby import is_standby
from .answer import Answer
from .options import Options, Outcome
from .problem import Problem, refusal
from .request import Arguments
from .short_way import short_begin

logger = logging.getLogger("idempotency_pg")


class Transaction(Protocol):
    watch: Watch

    def fetch(self, call: Call) -> Row:
        """Run a call of the guard's. After a rollback, this begins another transaction."""

    def has_failed(self) -> bool:
        """Whether the view's work can no longer commit."""

    def commit(self, last_call: Call | None) -> None: ...

    def rollback(self) -> None: ...

    def discard(self) -> None:
        """Close the connection, so that no pool hands it out again."""


class Guard:
    """Whoever calls its methods rolls the transaction back afterwards, and calls `report`."""

    def __init__(
        self,
        transaction: Transaction,
        options: Options,
        key: str | None,
        scope: object,
        arguments: Arguments | None,
    ) -> None:
        """A request without a key needs no `arguments`."""
        self.scope = require_scope(scope, key)
        self._transaction, self.options, self.key = transaction, options, key
        self.arguments = arguments or Arguments(None, b"")
        # Whatever stores nothing counts as rolled back.
        self.outcome: Outcome = "rolled_back"
        self.claim: Claim | None = None

    def begin(self) -> Answer | None:
        """Return a replay, or None if the view is to run. Raises a Problem to refuse."""
        if self.key is None:
            return None
        try:
            claim = self._claim(self.key, self.arguments.request_body)
        except KeyReused:
            self.outcome = "reused"
            claim = self._claim_released_format(self.key)
        self.claim = claim
        if claim.outcome == "in_progress":
            self.outcome = "in_progress"
            raise refusal("in-progress", "A request with this key is in progress.")
        if claim.outcome == "replay":
            self.outcome = "replay"
            return Answer.replay(claim)
        return None

    def report(self) -> None:
        """Tell the application's hook what became of the key."""
        if self.key is not None:
            self.options.report(self.outcome)

    def settle(self, answer: Answer) -> Answer | None:
        """Commit the view's work if its answer allows. Return a replay to send instead, if any."""
        transaction, watch = self._transaction, self._transaction.watch
        failed = transaction.has_failed()
        watch.require_not_ended()
        if not answer.is_final:
            return None
        if watch.transient_error and (failed or answer.status >= 400):
            raise transient_problem(watch.transient_error) or watch.transient_error
        answer.require_sendable()

        if failed:
            if answer.status < 400:
                raise TransactionError(
                    f"The view answered {answer.status} although a database error, a rollback or a"
                    " close() had undone its work. To go on after an error, put the statement in a"
                    " savepoint."
                ) from watch.first_error
            transaction.rollback()
            if replay := self.begin():
                return replay
        try:
            transaction.commit(self._finish(answer))
        except Exception as error:
            if is_conflict(error) or not (sqlstate(error) or is_unavailable(error)):
                raise
            raise _not_committed(error) from error
        self.outcome = "new"
        return None

    def _finish(self, answer: Answer) -> Call | None:
        if self.key is None:
            return None
        headers = answer.headers_to_store()
        return calls.finish(self.key, self.scope, headers, status=answer.status, body=answer.body)

    def _claim(self, key: str, request_body: bytes) -> Claim:
        call = calls.begin(
            key,
            self.scope,
            self.arguments.request,
            ttl=self.options.ttl,
            wait=self.options.wait,
            lease=self.options.lease,
            request_body=request_body,
        )
        short: Call | None = None

        def go_short() -> Call | None:
            nonlocal short
            short = short_begin(key, self.scope, self.arguments.request, request_body, self.options)
            return short

        if self.options.lease is None:
            call = call._replace(short=go_short)
        try:
            return Claim.of(self._transaction.fetch(call))
        except Exception as error:
            # The database has moved to the C edition or to Citus, and the retry will know that. To
            # begin again here would lose what the transaction did before the claim.
            if short and sqlstate(error) == "42883":
                raise unavailable(error) from error
            if is_standby(error):
                self._transaction.discard()
            if problem := claim_problem(error):
                raise problem from error
            raise

    def _claim_released_format(self, key: str) -> Claim:
        if self.arguments.released_request_body is not None:
            self._transaction.rollback()
            try:
                claim = self._claim(key, self.arguments.released_request_body)
                if claim.outcome == "replay":
                    return claim
            except KeyReused:
                pass
        raise refusal("key-reused", "This key was used for another request.")


def require_scope(scope: object, key: str | None) -> str:
    if not isinstance(scope, str):
        raise TypeError(f"scope must return a str, not {type(scope).__name__}.")
    if key is not None and scope == "None":
        raise anonymous_scope(scope)
    if key is not None and " object at 0x" in scope:
        raise IdempotencyError(
            f"The scope {scope!r} has an object's address, which differs for a retry. Return the"
            " user's id instead."
        )
    return scope


def anonymous_scope(scope: str) -> IdempotencyError:
    return IdempotencyError(
        f"The scope {scope!r} was made from a user who is not authenticated, so one client could"
        " get another's response. Authenticate the request before the guard runs."
    )


def claim_problem(error: Exception) -> Problem | None:
    """Return the refusal for an error of idem_begin, if it has one of its own."""
    code = sqlstate(error)
    if code == "22003":
        return refusal("body-invalid", "A number in the body is out of range.")
    if code == "22P02":
        return refusal("body-invalid", "The body is not valid JSON.")
    if code == "54001":
        return refusal("body-invalid", "The body is nested too deeply.")
    return unavailable(error) if is_standby(error) else None


def _not_committed(error: Exception) -> IdempotencyError:
    message = "The response could not be stored or committed."
    if sqlstate(error) == "42501":
        message += (
            " A view that changes its role needs version 0.3.0 of idempotency in the database, and"
            " USAGE for that role on the schema that has the idem_ functions."
        )
    return IdempotencyError(message)


def unavailable(error: BaseException) -> Problem:
    logger.error("The database is unavailable.", exc_info=error)
    return refusal("unavailable", "The database is unavailable. Retry with the same key.")


def transient_problem(error: BaseException) -> Problem | None:
    if is_conflict(error):
        return refusal("conflict", "The request collided with another. Retry with the same key.")
    return unavailable(error) if is_unavailable(error) else None


def as_problem(error: Exception, options: Options | None = None) -> Problem | None:
    """Return the refusal for an exception, or None to leave it to the framework."""
    problem = _as_problem(error)
    url = options.documentation_url if options else None
    is_own = problem and problem.type.startswith("urn:idempotency:")
    if url and problem and is_own and problem.status in (400, 422):
        problem.headers["Link"] = f'<{url}>; rel="describedby"; type="text/html"'
    return problem


def _as_problem(error: Exception) -> Problem | None:
    if isinstance(error, Problem):
        return error
    # ID004 is the server's refusal of a COMMIT that the watch could not see coming.
    ended = any(sqlstate(cause) == "ID004" for cause in causes(error))
    if ended or type(error) in (IdempotencyError, TransactionError):
        logger.error("%s", error, exc_info=error)
        return refusal("failed", "The request failed. Retry it with the same key.")
    return transient_problem(error)
