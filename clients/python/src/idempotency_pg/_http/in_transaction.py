"""The runner of a route whose work, key and response commit in one transaction.

If a view declines and nothing of its work is to be kept, the runner rolls everything back and
claims the key again. That is safe because the work is gone too.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .._lease.base import NO_LEASE, offering
from .._lease.claim import claim_in_transaction
from .._lease.nesting import in_guarded_view
from .._sql.errors import TransactionError, is_conflict, is_standby, is_unavailable
from .answer import Answer
from .problem import unavailable
from .runner import RouteRunner, not_committed


class InTransaction(RouteRunner):
    async def _begin(self) -> Answer | None:
        if replay := await self._open():
            return replay
        await self.db.mark()
        self.watch.start(self.db, has_key=self.keyed.key is not None)
        return None

    @contextmanager
    def running(self) -> Iterator[None]:
        no_lease = nullcontext() if self.keyed.key is None else offering(NO_LEASE)
        with in_guarded_view(self.name), no_lease:
            yield

    async def settle(self, answer: Answer) -> Answer:
        watch, is_final = self.watch, self.options.takes_as_final(answer)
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
        key, scope, _ = self.keyed
        try:
            await self.db.commit(None if key is None else answer.finish(key, scope))
        except Exception as error:
            raise _commit_failure(error) from error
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
        if self.keyed.key is None:
            await self.db.begin("route")
            return None
        claim = await self._claim(lambda begin: claim_in_transaction(self.db, begin, "route"))
        return Answer.replay(claim) if claim.outcome == "replay" else None

    async def _require_primary(self, error: BaseException | None) -> None:
        """For a standby that the claim was not the first to meet, as without a key."""
        link = self.db.link() if error and is_standby(error) else None
        if error and link and link.is_read_only():
            await self._leave_standby()
            raise unavailable(error)


def _commit_failure(error: Exception) -> Exception:
    # A 503 would say that nothing was done, and a lost COMMIT may have taken effect.
    if is_unavailable(error) and not is_conflict(error):
        return TransactionError("The connection was lost, and the work may have committed.")
    return not_committed(error)
