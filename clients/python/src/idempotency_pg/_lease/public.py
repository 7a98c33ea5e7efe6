"""The lease as the application sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._context import context
from .._coroutines import T, run_now
from .._sql.errors import TransactionError
from .progress import as_stored, from_json
from .with_steps import Function, LeaseWithSteps

Extra = Function | None


class LeaseState:
    """What the synchronous and the asynchronous lease share."""

    def __init__(self, held: LeaseWithSteps) -> None:
        self._held = held
        self.is_new: bool = held.is_new
        """Whether the work is still to be done, or to be completed."""
        self.attempt: int = held.claim.attempt
        """1 at first, and one more after each takeover."""
        self.key: str = held.claim.key
        self.scope: str = held.claim.scope
        self.request: Any = held.request
        """A job's `request`, or a route's request. `complete_abandoned` has it too."""
        self._checkpoint: tuple[str | None, Any] = None, None

    @property
    def checkpoint(self) -> Any:
        """The progress that was last given to `save`, or None."""
        # The same object each time, so that the application can change it and then save it.
        text = self._held.progress.checkpoint
        if text is not self._checkpoint[0]:
            self._checkpoint = text, from_json(text)
        return self._checkpoint[1]

    @checkpoint.setter
    def checkpoint(self, value: object) -> None:
        self._checkpoint = self._held.progress.checkpoint, value

    @property
    def result(self) -> Any:
        """The JSON value that the finish stores, or that an earlier attempt stored."""
        return self._held.result

    @result.setter
    def result(self, value: object) -> None:
        self._held.require_not_finished()
        self._held.result = as_stored(value)

    def _return(self, value: object) -> None:
        """A decorated function may have finished the key itself."""
        if not self._held.is_finished:
            self.result = value


class Lease(LeaseState):
    """What `leased` gives its block, and what `current_lease` returns."""

    def step(
        self, name: str, call: Function, writes: Extra = None, *, to_json: Extra = None
    ) -> Any:
        """Make an outside call, unless an earlier attempt has saved its result, and return that.

        `call` gets the key to pass on, and returns a JSON value, or anything of which `to_json`
        makes one. `writes` gets that value, and runs in the transaction that saves it.

            charge = lease.step("charge", lambda key: provider.charge(card, idempotency_key=key))
        """
        return run_now(self._held.step(name, call, writes, to_json))

    def save(self, progress: object = None) -> None:
        """Renew the lease, and store a JSON value as the checkpoint unless it is None."""
        run_now(self._held.save(progress))

    def finish(self, result: T | None = None) -> T | None:
        """Store the result or a route's response, and return it.

        Call it in the transaction that makes the final writes.
        """
        run_now(self._held.finish(result))
        return result


class AsyncLease(LeaseState):
    """Like `Lease`, on an asynchronous connection or session."""

    async def step(
        self, name: str, call: Function, writes: Extra = None, *, to_json: Extra = None
    ) -> Any:
        """Like `Lease.step`. The functions may be async."""
        return await self._held.step(name, call, writes, to_json)

    async def save(self, progress: object = None) -> None:
        """Like `Lease.save`."""
        await self._held.save(progress)

    async def finish(self, result: T | None = None) -> T | None:
        """Like `Lease.finish`."""
        await self._held.finish(result)
        return result


@contextmanager
def lend(held: LeaseWithSteps) -> Iterator[Any]:
    """Goes around the application's code, and gives it its lease."""
    lease = (AsyncLease if held.db.is_async else Lease)(held)
    with held.watch.watching(holder=held, lease=lease):
        yield lease


def current_lease() -> Any:
    """The Lease or AsyncLease of the view or the job that is running."""
    if lease := context().lease:
        return lease
    raise TransactionError("There is no lease. Give @idempotent the option lease, or use leased().")
