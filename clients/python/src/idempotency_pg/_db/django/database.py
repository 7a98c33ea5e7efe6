"""One of Django's databases. The key's transaction is an atomic block, so on_commit works in it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from threading import BoundedSemaphore
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction

from ..._context import context, within
from ..._coroutines import Pending, T, run_now
from ..._options import Isolation
from ..._sql.calls import Call, Row
from ..._sql.errors import TransactionError, is_unavailable
from .. import hook
from ..database import Database, Purpose
from ..link import Link
from .link import DjangoLink, attach_hook, connect_watched, place_of

_NON_ATOMIC = "With ATOMIC_REQUESTS, mark the view with @transaction.non_atomic_requests."

# Each is opened for one call, since an idle one would keep a test's database from being dropped.
_spare_connections = BoundedSemaphore(4)


class DjangoDatabase(Database):
    def __init__(
        self, using: str, isolation: Isolation | None = None, frees_pool: bool = False
    ) -> None:
        """A job keeps a pool's connection, on which it may have a cursor, as `iterator()` has."""
        self._using, self._isolation = using, isolation
        self._connection = connection = connections[using]
        if connection.vendor != "postgresql":
            raise ImproperlyConfigured(f"The database {using!r} must be PostgreSQL.")
        for each in connections.all(initialized_only=True):
            attach_hook(each)
        self.place, self.is_enclosed = place_of(connection), connection.in_atomic_block
        self._is_pooled = bool(connection.settings_dict["OPTIONS"].get("pool"))
        self._frees_pool = frees_pool
        self._block: AbstractContextManager[object] | None = None
        self._is_outermost = self._is_committed = False

    async def begin(self, purpose: Purpose) -> None:
        connection = self._connection
        if purpose == "lease":
            await self.require_no_transaction()
        link = self._connect()
        if self._isolation and is_in_own_transaction(self._connection):
            link.require_isolation(self._isolation, _NON_ATOMIC)
        self._is_outermost, self._is_committed = not self.in_transaction(), False
        block = transaction.atomic(connection.alias)
        block.__enter__()
        self._block = block
        self.before_statement(link)

    async def commit(self, last_call: Call | None = None) -> None:
        link = self._connect()
        if last_call:
            link.fetch(last_call, commit=self._is_outermost and not context().spender)
        if self._is_outermost:
            with link.library_errors(), within(watch=None):
                hook.commit(link, link.driver.commit, link.driver.rollback)
        self._is_committed = True

    async def end(self) -> None:
        """This runs the on_commit callbacks, whose errors are no failure to commit."""
        block, self._block = self._block, None
        if block:
            if not self._is_committed:
                self._connection.set_rollback(True)
            block.__exit__(None, None, None)

    async def disconnect(self) -> None:
        # Django alone would give the connection back to its pool.
        if self._connection.connection is not None:
            self._connection.connection.close()
        self._connection.close()

    async def fetch(self, call: Call) -> Row:
        self._connection.validate_no_broken_transaction()
        link = self._connect()
        try:
            self.before_statement(link)
            return link.fetch(call)
        except Exception:
            # What Django does after an error of its own: no silent commit.
            if self._connection.in_atomic_block:
                self._connection.set_rollback(True)
            raise

    async def record(self, call: Call) -> None:
        await self.fetch(call)
        self.has_recorded = self._connection.in_atomic_block

    async def fetch_apart(self, call: Call) -> Row:
        connection = self._connection
        if connections[self._using] is connection:  # Django gives each thread one of its own.
            if self.is_enclosed:
                with transaction.atomic(self._using):
                    return await self.fetch(call)
            if self._is_at_hand():
                is_borrowed = self._is_pooled and connection.connection is None
                try:
                    return self._connect().fetch_alone(call)
                except Exception as error:
                    if connection.connection is None or not is_unavailable(error):
                        raise
                    connection.close()  # It was stale, and a new one may do.
                finally:
                    if is_borrowed:
                        connection.close()
        spare = connection.copy()
        spare.settings_dict["AUTOCOMMIT"] = True
        spare.settings_dict["OPTIONS"].pop("pool", None)
        with _spare_connections, within(watch=None, spender=None):
            try:
                spare.ensure_connection()
                return DjangoLink(spare).fetch_alone(call)
            finally:
                spare.close()

    async def in_thread(self, coroutine: Pending[T]) -> T:
        result: T = await sync_to_async(run_now)(coroutine)
        return result

    def hold(self, is_finished: Callable[[], bool] | None, allows_other_binds: bool) -> None:
        connection = self._connection
        self._connect_unwatched = connection.connect
        connection.connect = partial(connect_watched, connection, connection.connect)

    def unhold(self) -> None:
        self._connection.connect = self._connect_unwatched

    def link(self) -> Link | None:
        return None if self._connection.connection is None else DjangoLink(self._connection)

    def owns(self, link: Link) -> bool:
        return link.source is self._connection

    def before_statement(self, link: Link) -> None:
        if link.is_idle():
            self.has_recorded = False
            if self._isolation:
                link.isolate(self._isolation)

    async def has_failed(self) -> bool:
        link = self.link()
        is_broken = self._connection.needs_rollback or not link or link.has_failed(ask=False)
        return self._block is not None and bool(is_broken)

    def in_transaction(self) -> bool:
        return _in_transaction(self._connection)

    async def require_no_transaction(self) -> None:
        if is_in_own_transaction(self._connection):
            raise TransactionError(
                "A lease cannot be taken inside a transaction, because it must be committed before"
                " the outside call. Call leased() outside atomic(), and in a guarded view use"
                f" @idempotent(lease=...) instead. {_NON_ATOMIC}"
            )

    async def let_go(self) -> None:
        # Without a pool the connection is this thread's own, and nobody else could use it.
        if self._is_pooled and self._frees_pool and not self.in_transaction():
            self._connection.close()

    def _connect(self) -> Link:
        self._connection.close_if_health_check_failed()
        self._connection.ensure_connection()
        return DjangoLink(self._connection)

    def _is_at_hand(self) -> bool:
        """Whether the thread's own connection can commit a call without any waiting."""
        if is_in_own_transaction(self._connection):
            return False
        if link := self.link():
            return link.is_idle()
        return not self._is_pooled or self._connection.pool.get_stats()["pool_available"] > 0


def _in_transaction(connection: Any) -> bool:
    # get_autocommit() would open a closed connection, even from the renewal's thread.
    is_manual = connection.connection is not None and not connection.autocommit
    return bool(connection.in_atomic_block or is_manual)


def is_in_own_transaction(connection: Any) -> bool:
    """The transaction of a TestCase does not count."""
    if not connection.in_atomic_block:
        return _in_transaction(connection) or not connection.settings_dict["AUTOCOMMIT"]
    try:
        # A durable block may be inside the transaction of a TestCase, and in no other.
        with transaction.atomic(connection.alias, savepoint=False, durable=True):
            return False
    except RuntimeError:
        return True
