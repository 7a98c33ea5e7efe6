"""The runner of a route that calls an outside service, and its lease."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any
from uuid import uuid4

from .._db.database import Database
from .._db.watch import Watch
from .._lease.claim import claim_in_transaction
from .._lease.public import lend
from .._lease.settings import LeaseSettings
from .._lease.with_steps import LeaseWithSteps
from .._log import logger
from .._sql.calls import Call, Claim
from .._sql.errors import IdempotencyError, InvalidInput, LeaseLost, TransactionError, is_violation
from .answer import Answer
from .in_transaction import InTransaction
from .kept_request import KeptRequest, to_checkpoint
from .options import Options
from .problem import refusal
from .runner import RouteRunner, TryAgain, not_committed

ToAnswer = Callable[[Any], Awaitable[Answer]]


def runner_for(options: Options, name: str, to_answer: ToAnswer) -> RouteRunner:
    return UnderLease(options, name, to_answer) if options.lease else InTransaction(options, name)


class UnderLease(RouteRunner):
    def __init__(self, options: Options, name: str, to_answer: ToAnswer) -> None:
        super().__init__(options, name)
        self._to_answer = to_answer
        self._route: LeasedRoute | None = None
        self._is_settled = False

    async def _begin(self) -> Answer | None:
        (key, scope, stored), settings, db = self.keyed, self.options.lease_settings, self.db
        assert settings
        if key is None:
            await db.begin("lease")
            claim = Claim("new", None, None, None)
        else:
            claim = await self._claim(lambda begin: claim_in_transaction(self.db, begin, "lease"))
        if claim.outcome == "replay":
            return Answer.replay(claim)
        request = stored.kept if stored else None
        route = LeasedRoute(
            db, settings, scope, key or str(uuid4()), claim, request, self.watch, self._to_answer
        )
        route.is_final = self.options.takes_as_final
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
            await self._route.end(answer)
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
    """A request without a key has a claim without a token, and stores nothing."""

    def __init__(
        self,
        db: Database,
        settings: LeaseSettings,
        scope: str,
        key: str,
        claim: Claim,
        request: KeptRequest | None,
        watch: Watch,
        to_answer: ToAnswer,
    ) -> None:
        super().__init__(db, settings, scope, key, claim, request, watch)
        self._to_answer = to_answer
        self.is_final: Callable[[Answer], bool] = lambda answer: answer.is_final
        self.answer: Answer | None = None
        self.work_was_undone = False

    def first_checkpoint(self) -> Call | None:
        return super().first_checkpoint() if self.claim.token else None

    async def finish(self, result: object) -> None:
        answer = result if isinstance(result, Answer) else await self._to_answer(result)
        if not self.is_final(answer):
            raise TryAgain(answer)
        if answer.status >= 400:
            # A decline that may stand for a caught failure must not be the answer for good.
            if self.watch.transient_error:
                raise self.watch.transient_error
            if self._finish_failure and not self._may_be_declined(self._finish_failure):
                raise self._finish_failure
        answer.require_sendable()
        await super().finish(answer)
        self.answer, self.result = answer, result

    async def end(self, result: object = None) -> None:
        """Store what the view has returned, unless it has finished the key itself."""
        self.watch.stop()
        await self._commit_own_finish()
        if not self.is_finished:
            answer = result if isinstance(result, Answer) else await self._to_answer(result)
            if self._finish_failure and answer.status < 400:
                raise self._finish_failure
            if answer.status >= 400:
                self.work_was_undone = await self.db.has_failed()
                if self.watch.transient_error or not await self.db.keep_for_decline():
                    await self.db.discard()
            await self._finish_and_commit(answer)

    async def has_committed(self) -> bool:
        if not self.answer:
            return False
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
        return {"http": to_checkpoint(self.request)}

    def _finish_call(self, result: Any) -> Call:
        answer: Answer = result
        return answer.finish(self.key, self.scope, self.claim.token)
