"""The runner of a route whose work, key and response commit in one transaction.

If a view declines and nothing of its work is to be kept, the runner rolls everything back and
claims the key again. That is safe because the work is gone too.
"""

from contextlib import AbstractContextManager

from .._lease.base import NO_LEASE
from .._sql.calls import Claim
from .._sql.errors import TransactionError, is_conflict, is_standby, is_unavailable
from .answer import Answer
from .problem import unavailable
from .runner import RouteRunner, not_committed


class InTransaction(RouteRunner):
    _claim: Claim | None = None

    async def _begin(self, scope: str) -> Answer | None:
        if replay := await self._open():
            return replay
        await self.db.mark()
        self.watch.start(self.db, has_key=bool(self._claim))
        return None

    def running(self) -> AbstractContextManager[object]:
        return self.watch.watching(**{"holder": NO_LEASE} if self._claim else {})

    async def settle(self, answer: Answer) -> Answer:
        watch, is_final = self.watch, answer.is_final(self.options["is_final"])
        self.status = answer.status
        if is_final and answer.status < 400:
            with watch.watching():
                await self.db.flush()
        watch.stop()
        await self._require_primary(watch.first_error)
        has_failed = await self.db.has_failed()
        watch.require_no_refusal()
        if not is_final:
            await self.close()
            return answer
        if watch.transient_error and (has_failed or answer.status >= 400):
            raise watch.transient_error
        answer.require_sendable()
        await watch.require_intact()
        if has_failed and answer.status < 400:
            raise TransactionError(
                f"The view answered {answer.status} although a database error or a rollback had"
                " undone its work. To go on after an error, put the statement in a savepoint."
            ) from watch.first_error
        if answer.status >= 400 and not await self.db.keep_for_decline():
            await self._start_over()
            if replay := await self._open():
                await self.close()
                return replay
        try:
            await self.db.commit(answer.finish(self._claim) if self._claim else None)
        except Exception as error:
            # A 503 would say that nothing was done, and a lost COMMIT may have taken effect.
            if is_unavailable(error) and not is_conflict(error):
                message = "The connection was lost, and the work may have committed."
                raise TransactionError(message) from error
            raise not_committed(error) from error
        self.outcome, self.is_done = "new", not has_failed
        return answer

    async def fail(self, error: BaseException) -> Answer:
        try:
            if self.is_open:
                await self._require_primary(self.watch.first_error or error)
        except Exception as problem:
            error = problem
        await self.close()
        raise self.refused(error)

    async def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.watch.stop()
            await self.db.end()

    async def _open(self) -> Answer | None:
        if not self.arguments:
            await self.db.begin("route")
            return None
        self._claim = claim = await self.claim("route")
        return Answer.replay(claim) if claim.outcome == "replay" else None

    async def _require_primary(self, error: BaseException | None) -> None:
        """For a standby that the claim was not the first to meet, as without a key."""
        link = self.db.link() if error and is_standby(error) else None
        if error and link and link.is_read_only():
            await self.db.disconnect()
            raise unavailable(error)
