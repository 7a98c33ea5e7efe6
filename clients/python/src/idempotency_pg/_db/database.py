"""What jobs and leases need from the application's connection or session."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Protocol

from .._sql.calls import Call, Row
from .._sql.errors import TransactionError
from .._sql.statements import ends_transaction


class Undo(Exception):
    """Leaves a transaction block with a rollback."""


def refuse_end_of_transaction(sql: str) -> None:
    if ends_transaction(sql):
        raise TransactionError(
            "A COMMIT or ROLLBACK would separate the work from its key. Leave both to the guard,"
            " and use a savepoint to undo part of the work."
        )


class Observer(Protocol):
    """Hears what the application does on the connection while it holds a lease."""

    is_finished: bool

    def on_error(self, error: BaseException) -> None: ...

    def on_stray_write(self, sql: str, where: str, cure: str) -> None:
        """Gets a statement that commits with no checkpoint and no finish. It may raise."""


class Database(ABC):
    """The defaults suit a connection that is in autocommit mode and belongs to no pool."""

    is_async = False
    renews_on_own_connection = False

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

    @abstractmethod
    async def renew(self, call: Call) -> None:
        """Commit a call from another thread or task, while the application goes on."""

    @abstractmethod
    def transaction(self) -> AbstractAsyncContextManager[object]:
        """A transaction for `once`, or a savepoint if one is open."""

    @abstractmethod
    def own_transaction(self) -> AbstractAsyncContextManager[object]:
        """A transaction that really commits. Raises what `require_no_transaction` raises."""

    @abstractmethod
    async def require_no_transaction(self) -> None:
        """Raise TransactionError if a transaction would stay open during an outside call."""

    @abstractmethod
    def in_transaction(self) -> bool: ...

    def require_committable(self) -> None:  # noqa: B027
        """Raise TransactionError if a checkpoint would wait for the finish to commit it."""

    async def has_failed(self) -> bool:
        """Whether the transaction that a session began by itself can no longer commit."""
        return False

    async def may_have_lost_finish(self) -> bool:
        """Whether `let_go` could commit writes whose finish has rolled back."""
        return False

    async def let_go(self) -> None:  # noqa: B027
        """Commit a transaction that a session began by itself, and free a pool's connection."""

    async def discard(self) -> None:  # noqa: B027
        """Roll back a transaction that a session began by itself."""

    def observed(self, observer: Observer) -> AbstractContextManager[object]:
        """Goes around the application's code."""
        return nullcontext()
