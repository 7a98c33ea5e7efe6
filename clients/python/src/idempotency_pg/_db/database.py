"""What every guard needs from the application's connection, session or engine.

The methods are coroutines. On a synchronous connection none of them ever suspends.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Literal

from .._coroutines import Pending, T, run_now
from .._sql import calls
from .._sql.calls import Call, Row
from .link import Link, known_facts

Purpose = Literal["route", "job", "lease"]


class Server(ABC):
    """As much of the interface as the middleware needs, which opens no transaction."""

    place: Hashable
    is_async = False
    is_enclosed = False
    """Whether all calls are inside a transaction, as in a test, which no other connection sees."""

    @abstractmethod
    async def fetch_apart(self, call: Call) -> Row:
        """Commit a call beside the application's transactions, and without waiting for its pool."""

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds) if self.is_async else time.sleep(seconds)  # noqa: ASYNC251

    async def renew(self, call: Call) -> None:
        # Waiting for the owner's own transaction would only keep a connection busy.
        await self.fetch_apart(calls.impatient(call, "100ms"))

    async def disconnect(self) -> None:
        """Close the connection of the key's transaction, so that no pool hands it out again."""

    def has_keys_on(self, link: Link) -> bool:
        """Whether a link leads to the same database."""
        own = known_facts.get(self.place)
        return link.place == self.place or bool(own and own.identity == link.facts().identity)

    async def run(self, function: Callable[..., T], *args: object) -> T:
        """Call a synchronous function that uses a link."""
        return function(*args)

    async def in_thread(self, coroutine: Pending[T]) -> T:
        """Let an event loop use a synchronous connection."""
        return await asyncio.to_thread(run_now, coroutine)

    def on_loop(self, coroutine: Pending[T]) -> T:
        """Let synchronous code on the event loop use an asynchronous connection."""
        coroutine.close()
        raise TypeError(
            "This would block the event loop, which the database's driver needs. In an async"
            " function, await the function of that name in idempotency_pg.aio."
        )


class Database(Server):
    """The defaults suit a connection that is in autocommit mode and belongs to no pool."""

    # The key's transaction. `end` always follows `begin`.

    @abstractmethod
    async def begin(self, purpose: Purpose) -> None:
        """A lease's really commits. Another is part of the application's, if that has one open."""

    @abstractmethod
    async def commit(self, last_call: Call | None = None) -> None: ...

    @abstractmethod
    async def end(self) -> None:
        """Roll back unless it has committed. It does nothing the second time."""

    @asynccontextmanager
    async def own_transaction(self) -> AsyncIterator[None]:
        await self.require_no_transaction()
        try:
            await self.begin("lease")
            yield
            await self.commit()
        finally:
            await self.end()

    async def commit_surroundings(self) -> None:
        """After the rollback of a job's replay, commit what its first attempt would have."""

    def afresh(self) -> "Database":
        """Return what can begin again after a rollback, without the application's code."""
        return self

    # Calls.

    @abstractmethod
    async def fetch(self, call: Call) -> Row:
        """Run a call, in the application's transaction if one is open."""

    async def read(self, call: Call) -> Row:
        """Like `fetch`, and leaves no transaction open that it has begun."""
        was_idle = not self.in_transaction()
        row = await self.fetch(call)
        if was_idle:
            await self.let_go()
        return row

    async def record(self, call: Call) -> None:
        """Like `fetch`, for a checkpoint or a finish, which covers the transaction's writes."""
        await self.fetch(call)

    # While the application's code runs. A Watch calls these.

    lets_commit = True
    """Whether the application's own commit is a real one under a lease."""
    has_recorded = False
    """Whether the open transaction has a checkpoint or the finish."""

    def hold(self, is_finished: Callable[[], bool] | None, allows_other_binds: bool) -> None:
        """From now on, keep the application from ending the transaction."""

    def unhold(self) -> None: ...

    def link(self) -> Link | None:
        """The one that has the key's transaction, if the hook can see it."""
        return None

    def owns(self, link: Link) -> bool:
        return False

    def before_statement(self, link: Link) -> None: ...

    # What a session's commit, which only marks a point, leaves to be done.

    async def mark(self) -> None:
        """Set the point to which the application's rollback goes back."""

    async def flush(self) -> None: ...

    def owes_commit(self) -> bool:
        """Whether the application has committed, as far as it knows, what is still open."""
        return False

    async def has_failed(self) -> bool:
        """Whether the open transaction can no longer commit."""
        return False

    async def keep_for_decline(self) -> bool:
        """Undo what a 4xx must not commit. Return false if that is the whole transaction."""
        return not await self.has_failed()

    # Under a lease.

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    async def require_no_transaction(self) -> None:
        """Raise TransactionError if a transaction would stay open during an outside call."""

    def require_committable(self) -> None:
        """Raise TransactionError if a checkpoint would wait for the finish to commit it."""

    async def require_same_settings(self) -> None:
        """Raise TransactionError if the claim's commit has lost a setting of the request's."""

    async def may_have_lost_finish(self) -> bool:
        """Whether `let_go` could commit writes whose finish has rolled back."""
        return False

    async def let_go(self) -> None:
        """Commit a transaction that a session began by itself, and free a pool's connection."""

    async def discard(self) -> None:
        """Roll back a transaction that a session began by itself."""
