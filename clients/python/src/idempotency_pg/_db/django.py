"""Django's connection, as the guards need it, on psycopg 3 or psycopg2."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections, transaction

from .._http.guard import unavailable
from .._http.options import Options
from .._sql import calls
from .._sql.calls import Call, Row
from .._sql.errors import TransactionError
from .._sql.install import install
from .._sql.standby import is_standby
from ..testing import forget_keys
from . import pipeline
from .watch import Watch

# libpq's numbers for the status of a transaction, which both drivers pass on.
_IDLE, _FAILED = 0, 3


def install_edition(_apps: object, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        install(schema_editor.connection, schema=getattr(settings, "IDEMPOTENCY_PG_SCHEMA", None))


def forget_keys_if_installed(connection: Any) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT to_regclass('idempotency.keys')")
            if cursor.fetchone()[0]:
                forget_keys(connection)


def query_text(sql: Any, connection: Any) -> str:
    """Both drivers also take bytes, and objects of their module `sql`."""
    if hasattr(sql, "as_string"):
        sql = sql.as_string(connection.connection)
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)


class Database:
    def __init__(self, using: str) -> None:
        self._using = using
        self._connection = connections[using]

    @property
    def _driver(self) -> Any:
        if self._connection.vendor != "postgresql":
            raise ImproperlyConfigured(f"The database {self._using!r} must be PostgreSQL.")
        self._connection.ensure_connection()
        return self._connection.connection

    def fetch(self, call: Call) -> Row:
        self._connection.validate_no_broken_transaction()
        try:
            with calls.job_errors():
                return self._run(self._qualified(call))
        except Exception:
            # What Django does after an error of its own: no silent commit.
            if self._connection.in_atomic_block:
                self._connection.set_rollback(True)
            raise

    def _qualified(self, call: Call) -> Call:
        database = tuple(self._connection.settings_dict[name] for name in ("HOST", "PORT", "NAME"))
        return calls.qualified(call, (self._using, *database), self._run)

    def _run(self, call: Call) -> Row:
        driver, psycopg = self._driver, sys.modules.get("psycopg")
        if psycopg and isinstance(driver, psycopg.Connection) and hasattr(psycopg, "RawCursor"):
            # Django's cursor binds on the client, which would put requests in the server's log.
            cursor, sql = psycopg.RawCursor(driver), call.sql
        else:
            cursor, sql = self._connection.cursor(), call.percent_sql
        with self._connection.wrap_database_errors, cursor:
            cursor.execute(sql, call.values)
            return tuple(cursor.fetchone())

    def transaction(self) -> AbstractContextManager[object]:
        block: AbstractContextManager[object] = transaction.atomic(self._using)
        return block

    def is_in_transaction(self) -> bool:
        """The transaction of a TestCase does not count."""
        if not self._connection.in_atomic_block:
            return not self._connection.get_autocommit()
        try:
            # A durable block may be inside the transaction of a TestCase, and in no other.
            with transaction.atomic(self._using, savepoint=False, durable=True):
                return False
        except RuntimeError:
            return True

    def require_no_transaction(self) -> None:
        if self.is_in_transaction():
            raise TransactionError(
                "A lease cannot be taken inside a transaction, because it must be committed before"
                " the outside call. Call leased() outside atomic(), and in a guarded view use"
                " @idempotent(lease=...) instead. With ATOMIC_REQUESTS, mark the view with"
                " @transaction.non_atomic_requests."
            )

    def discard(self) -> None:
        # Django alone would give the connection back to its pool.
        if self._connection.connection is not None:
            self._connection.connection.close()
        self._connection.close()


class ViewTransaction(Database):
    """An atomic block, so that Django's nested blocks and on_commit work as usual."""

    def __init__(self, using: str, options: Options) -> None:
        super().__init__(using)
        self.watch = Watch()
        self._options = options
        self._block: AbstractContextManager[object] | None = None
        self._is_outermost = self._is_committed = False

    def fetch(self, call: Call) -> Row:
        self._open()
        with calls.typed_errors():
            return self._run(self._qualified(call))

    def _run(self, call: Call) -> Row:
        if pipeline.serves(self._driver):
            return pipeline.fetch(self._driver, call, commit=False)
        return super()._run(call)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._open()
        driver = self._driver

        def report(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            in_transaction = driver.info.transaction_status != _IDLE
            self.watch.before_statement(in_transaction, query_text(sql, self._connection))
            try:
                return execute(sql, *rest)
            except Error as error:
                self.watch.on_error(error)
                raise

        self.watch.check_status(driver.info.transaction_status != _IDLE)
        with ExitStack() as stack:
            stack.callback(self._leave_standby)
            stack.enter_context(self._connection.execute_wrapper(report))
            yield
        self.watch.check_status(driver.info.transaction_status != _IDLE)

    def _leave_standby(self) -> None:
        """For a standby that the claim was not the first to meet, as without a key."""
        error = self.watch.first_error
        if error and is_standby(error) and self._is_read_only():
            self.discard()
            raise unavailable(error)

    def _is_read_only(self) -> bool:
        names = "in_hot_standby", "default_transaction_read_only"
        info = self._connection.connection.info
        return any(info.parameter_status(name) == "on" for name in names)

    def has_failed(self) -> bool:
        status = self._driver.info.transaction_status
        return bool(self._connection.needs_rollback) or status == _FAILED

    def commit(self, last_call: Call | None) -> None:
        driver = self._driver
        if last_call and self._is_outermost and pipeline.serves(driver):
            pipeline.fetch(driver, self._qualified(last_call), commit=True)
        else:
            if last_call:
                self.fetch(last_call)
            if self._is_outermost:
                driver.commit()
        self._is_committed = True

    def rollback(self) -> None:
        if self._block is not None:
            self._connection.set_rollback(True)
            self._close()

    def end(self) -> None:
        """Run the on_commit callbacks, whose errors are no failure to commit, or else roll back."""
        if self._is_committed:
            self._close()
        else:
            self.rollback()

    def _open(self) -> None:
        if self._block is not None:
            return
        is_outermost = not self._connection.in_atomic_block and self._connection.get_autocommit()
        isolation = self._options.isolation_statement
        if isolation and self.is_in_transaction():
            self._require_isolation()
        block = self.transaction()
        block.__enter__()
        self._block, self._is_outermost = block, is_outermost
        if isolation and is_outermost:
            try:
                with self._connection.cursor() as cursor:
                    cursor.execute(isolation)
            except Error as error:
                self.watch.on_error(error)
                self._leave_standby()
                raise

    def _require_isolation(self) -> None:
        [current] = super()._run(Call("SHOW transaction_isolation"))
        if not self._options.allows_isolation(current):
            raise TransactionError(
                f"The view needs the isolation level {self._options.isolation}, but is inside a"
                f" transaction that has the level {current}. With ATOMIC_REQUESTS, mark the view"
                " with @transaction.non_atomic_requests."
            )

    def _close(self) -> None:
        block, self._block = self._block, None
        if block is not None:
            block.__exit__(None, None, None)
