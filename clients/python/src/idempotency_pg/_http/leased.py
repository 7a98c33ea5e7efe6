"""The route that calls an outside service.

The ordinary guard claims the key, with a lease. From its commit on, a LeasedRoute holds the key.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

from .._db.database import Database
from .._db.strays import Strays
from .._db.watch import is_conflict, is_unavailable
from .._lease.holder import Holder, is_violation
from .._lease.terms import Terms
from .._sql import calls
from .._sql.calls import Call, Claim
from .._sql.errors import IdempotencyError, InvalidInput, LeaseLost, TransactionError, sqlstate
from .answer import Answer
from .guard import Guard
from .kept_request import StoredRequest, to_stored
from .options import Outcome
from .problem import refusal

logger = logging.getLogger("idempotency_pg")

ToAnswer = Callable[[Any], Awaitable[Answer]]


class TryAgain(BaseException):
    """Rolls back the blocks around a finish. It is no error, so `except Exception` lets it by."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(f"The function answered {answer.status}.")
        self.answer = answer


class LeasedRoute(Holder):
    def __init__(
        self,
        db: Database,
        terms: Terms,
        scope: str,
        key: str | None,
        claim: Claim | None,
        request: StoredRequest | None,
        to_answer: ToAnswer,
        strays: Strays | None = None,
    ) -> None:
        """A request without a key has no claim. Its steps get keys that are its own."""
        claim = claim or Claim("new", None, None, None)
        super().__init__(db, terms, scope, key or str(uuid4()), claim, request)
        self._to_answer, self._strays = to_answer, strays
        self._answer: Answer | None = None
        self._transient_error: BaseException | None = None
        self.outcome: Outcome = "rolled_back"
        self.work_was_undone = False

    @staticmethod
    def after(
        guard: Guard, db: Database, to_answer: ToAnswer, strays: Strays | None
    ) -> "LeasedRoute":
        """Take a key over from the guard that has claimed it."""
        terms, request = guard.options.terms, guard.arguments.stored
        assert terms
        return LeasedRoute(
            db, terms, guard.scope, guard.key, guard.claim, request, to_answer, strays
        )

    def first_checkpoint(self) -> Call | None:
        return super().first_checkpoint() if self.claim.token else None

    async def finish(self, result: object) -> None:
        answer = result if isinstance(result, Answer) else await self._to_answer(result)
        if not answer.is_final:
            raise TryAgain(answer)
        if answer.status >= 400:
            # A decline that may stand for a caught failure must not be the answer for good.
            if self._transient_error:
                raise self._transient_error
            if self._finish_failure and not self._may_be_declined(self._finish_failure):
                raise self._finish_failure
        answer.require_sendable()
        await super().finish(answer)
        self._answer, self.result = answer, result

    async def end(self, result: object = None) -> None:
        """Store what the view has returned, unless it has finished the key itself."""
        await self._commit_own_finish()
        if not self.is_finished:
            answer = result if isinstance(result, Answer) else await self._to_answer(result)
            if self._finish_failure and answer.status < 400:
                raise self._finish_failure
            if answer.status >= 400 and await self.db.has_failed():
                self.work_was_undone = True
                await self.db.discard()
            await self._finish_and_commit(answer)
        self.outcome = "new"

    async def settle(self, answer: Answer) -> Answer:
        """The view has returned. Give the answer to send."""
        try:
            await self.end(answer)
        except (Exception, TryAgain) as error:
            return await self.fail(error, is_own=True)
        assert self._answer
        return self._answer

    async def fail(self, error: BaseException, is_own: bool = False) -> Answer:
        """The view has raised. Release the key, and give the answer to send or else raise."""
        if self._answer and await self._has_committed():
            logger.error("The view failed after its response was stored.", exc_info=error)
            self.outcome = "new"
            return self._answer
        await self.release()
        if isinstance(error, TryAgain):
            return error.answer
        if isinstance(error, LeaseLost):
            self.outcome = "in_progress"
            raise refusal("in-progress", "Another attempt has taken this key over.") from error
        if isinstance(error, InvalidInput):
            raise IdempotencyError(str(error)) from error
        if is_own and sqlstate(error) and not (is_conflict(error) or is_unavailable(error)):
            raise IdempotencyError("The response could not be stored or committed.") from error
        raise error

    async def _has_committed(self) -> bool:
        try:
            await self.db.discard()
            await self._confirm()
        except Exception:
            return False  # The client's retry will learn it.
        return self.is_finished

    @staticmethod
    def _may_be_declined(failure: Exception) -> bool:
        return is_violation(failure) or type(failure) is TransactionError

    def _work(self) -> dict[str, object]:
        if self.request is None:
            raise IdempotencyError(
                "The option kind stores the request, but an upload was parsed before the guard"
                " ran. Read the body's bytes first, in whatever parses it."
            )
        return {"http": to_stored(self.request)}

    def _finish_call(self, result: Any) -> Call:
        headers, token = result.headers_to_store(), self.claim.token
        return calls.finish(
            self.key, self.scope, headers, status=result.status, body=result.body, token=token
        )

    def on_error(self, error: BaseException) -> None:
        if is_conflict(error) or is_unavailable(error):
            self._transient_error = error

    def on_stray_write(self, sql: str, where: str, cure: str) -> None:
        # What comes after the finish is not repeated by a retry.
        if self._strays and not self.is_finished:
            # A view that catches a refusal has done only part of its work.
            with self._noting_failure(""):
                self._strays.before_statement(sql, where, cure)
