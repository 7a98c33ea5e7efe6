"""The runner of a route that calls an outside service, and its lease."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from uuid import uuid4

from .._lease.public import lend
from .._lease.with_steps import LeaseWithSteps
from .._log import logger
from .._sql.calls import Call, Claim
from .._sql.errors import IdempotencyError, InvalidInput, LeaseLost, TransactionError, is_violation
from .answer import Answer
from .in_transaction import InTransaction
from .incoming import Incoming
from .problem import refusal
from .runner import RouteRunner, TryAgain, not_committed

ToAnswer = Callable[[Any], Answer]


def runner_for(incoming: Incoming, name: str, to_answer: ToAnswer) -> RouteRunner:
    return (UnderLease if incoming.options["lease"] else InTransaction)(incoming, name, to_answer)


class UnderLease(RouteRunner):
    _route: "LeasedRoute | None" = None
    _is_settled = False

    async def _begin(self, scope: str) -> Answer | None:
        if not self.arguments:
            await self.db.begin("lease")
        # Without a key it gets a random one, so that its steps still have keys of their own.
        claim = await self.claim("lease") if self.arguments else Claim(str(uuid4()), scope)
        if claim.outcome == "replay":
            return Answer.replay(claim)
        db, request = self.db, self.stored and self.stored.kept
        route = LeasedRoute(self._to_answer, db, self.options, claim, request, self.watch)
        await db.commit(route.first_checkpoint())
        self._route = route
        await db.end()
        await db.require_same_settings()
        await db.let_go()
        route.start()
        return None

    def running(self) -> AbstractContextManager[object]:
        assert self._route
        return lend(self._route)

    def may_answer_with(self, error: Exception) -> bool:
        return super().may_answer_with(error) and not (self._route and self._route.is_finished)

    async def settle(self, answer: Answer) -> Answer:
        assert self._route
        try:
            self._route.returned = answer
            await self._route.end()
        except Exception as error:
            is_named = isinstance(error, IdempotencyError)
            raise error if is_named else not_committed(error) from error.__cause__
        return self._stored(self._route)

    async def fail(self, error: BaseException) -> Answer:
        self._is_settled = True
        self.watch.stop()
        if route := self._route:
            if await route.has_committed():
                logger.error("The view failed after its response was stored.", exc_info=error)
                return self._stored(route)
            await route.release()
        if isinstance(error, TryAgain):
            self.status = error.answer.status
            return error.answer
        if isinstance(error, LeaseLost):
            self.outcome = "in_progress"
            error = refusal("in-progress", "Another attempt has taken this key over.")
        elif isinstance(error, InvalidInput):
            cause, error = error, IdempotencyError(str(error))
            error.__cause__ = cause
        raise self.refused(error)

    async def close(self) -> None:
        if self.is_open:
            self.is_open = False
            await self.db.end()
            if self._route and not self._is_settled:
                await self._route.release()
            if self._route:
                await self._route.close()

    def _stored(self, route: "LeasedRoute") -> Answer:
        assert route.answer
        self.outcome, self.status, self._is_settled = "new", route.answer.status, True
        self.is_done = not route.work_was_undone
        return route.answer


class LeasedRoute(LeaseWithSteps):
    """Its result is a response."""

    def __init__(self, to_answer: ToAnswer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._to_answer = to_answer
        self.answer: Answer | None = None
        self.work_was_undone = False

    async def finish(self, result: object) -> None:
        answer = result if isinstance(result, Answer) else self._to_answer(result)
        if not answer.is_final(self.options["is_final"]):
            raise TryAgain(answer)
        if answer.status >= 400:
            # A decline that may stand for a caught failure must not be the answer for good.
            if self.watch.transient_error:
                raise self.watch.transient_error
            failure = self._finish_failure
            if failure and not (is_violation(failure) or type(failure) is TransactionError):
                raise failure
        answer.require_sendable()
        await super().finish(answer)
        self.answer, self.result = answer, result

    async def _last_result(self) -> Answer:
        returned = self.returned
        answer = returned if isinstance(returned, Answer) else self._to_answer(returned)
        if self._finish_failure and answer.status < 400:
            raise self._finish_failure
        if answer.status >= 400:
            self.work_was_undone = await self.db.has_failed()
            if self.watch.transient_error or not await self.db.keep_for_decline():
                await self.db.discard()
        return answer

    async def has_committed(self) -> bool:
        if not self.answer:
            return False
        try:
            await self.db.discard()
            await self._confirm()
        except Exception:
            return False  # The client's retry will learn it.
        return self.is_finished

    def _work(self) -> dict[str, object]:
        if self.request is None:
            raise IdempotencyError(
                "The option kind stores the request, but an upload was parsed before the guard"
                " ran. Read the body's bytes first, in whatever parses it."
            )
        return {"http": self.request.for_checkpoint()}

    def _finish_call(self, result: object) -> Call:
        assert isinstance(result, Answer)
        return result.finish(self.claim)
