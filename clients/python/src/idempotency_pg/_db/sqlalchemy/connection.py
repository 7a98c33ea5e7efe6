"""A SQLAlchemy Connection on psycopg 3, psycopg2 or asyncpg."""

import asyncio
import weakref
from functools import partial
from traceback import walk_tb
from typing import Any

from sqlalchemy import Connection, exc
from sqlalchemy.engine import AdaptedConnection

from ..._http.options import Options
from ..._sql import calls
from ..._sql.calls import Call, Row
from ..._sql.errors import TransactionError, causes
from ..._sql.standby import is_standby
from .. import pipeline

# The execution option that marks the package's own statements.
OWN = "idempotency_pg"

# libpq's PQTRANS_IDLE and PQTRANS_INTRANS.
_IDLE, _IN_TRANSACTION = 0, 2


class ConnectionLost(Exception):
    """Not every driver's error for this has a code."""

    sqlstate = "08006"


def execute(connection: Connection, sql: str, values: tuple[object, ...] = ()) -> Row:
    marked: dict[str, Any] = {OWN: True}
    try:
        result = connection.exec_driver_sql(sql, values, marked)
    except exc.StatementError as error:
        error.hide_parameters = True  # A request, a response or a token must not reach a log.
        raise
    return tuple(result.one()) if result.returns_rows else ()


def fetch(connection: Connection, call: Call) -> Row:
    """Run a call of the package's, as SQLAlchemy runs any statement."""
    call = _qualified(connection, call)
    with calls.typed_errors():
        return _run(connection, call)


def fetch_quickly(connection: Connection, call: Call, commit: bool) -> Row:
    """Like `fetch`, in one round trip with BEGIN where the driver can do that.

    COMMIT may be sent along if `commit` is true. The caller commits afterwards in any case.
    """
    if not pipeline.serves(connection.connection.driver_connection):
        return fetch(connection, call)
    call = _qualified(connection, call)
    dbapi: Any = connection.connection.dbapi_connection
    if isinstance(dbapi, AdaptedConnection):
        return dbapi.run_async(partial(pipeline.fetch_async, call=call, commit=commit))
    return pipeline.fetch(dbapi, call, commit)


def _qualified(connection: Connection, call: Call) -> Call:
    # Each engine has a dialect of its own, which the engines that differ in options share.
    return calls.qualified(call, weakref.ref(connection.dialect), partial(_run, connection))


def _run(connection: Connection, call: Call) -> Row:
    sql = call.sql if connection.dialect.driver == "asyncpg" else call.percent_sql
    return execute(connection, sql, call.values)


def require_transactions(connection: Connection) -> None:
    dialect = connection.dialect
    if dialect.name != "postgresql" or not dialect.driver.startswith(("psycopg", "asyncpg")):
        raise TransactionError(
            f"The session uses {dialect.name}+{dialect.driver}. Keys need PostgreSQL, through"
            " psycopg, psycopg2 or asyncpg."
        )
    if _is_autocommit(connection):
        raise TransactionError(
            "The session's engine is in AUTOCOMMIT mode, so the work cannot commit together with"
            ' its key. Bind the session to engine.execution_options(isolation_level="READ'
            ' COMMITTED").'
        )


def _is_autocommit(connection: Connection) -> bool:
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


def is_idle(connection: Connection) -> bool:
    """Whether the server has no transaction open, whatever SQLAlchemy believes."""
    if connection.invalidated:
        return False
    driver: Any = connection.connection.driver_connection
    if connection.dialect.driver == "asyncpg":
        return not (driver.is_closed() or driver.is_in_transaction())
    return bool(driver.info.transaction_status == _IDLE)


def is_aborted(connection: Connection, suspect: bool) -> bool:
    """Whether COMMIT would roll back. asyncpg has to ask, which it does only if `suspect`."""
    if connection.invalidated:
        return True
    if connection.dialect.driver != "asyncpg":
        driver: Any = connection.connection.driver_connection
        return driver.info.transaction_status not in (_IDLE, _IN_TRANSACTION)
    try:
        if suspect:
            execute(connection, "SELECT")
    except exc.DBAPIError:
        return True
    return False


def has_written(connection: Connection) -> bool:
    if connection.dialect.name != "postgresql":
        return False
    return bool(execute(connection, "SELECT pg_catalog.pg_current_xact_id_if_assigned()::text")[0])


def isolate(connection: Connection, options: Options) -> bool:
    """Give a transaction the route's isolation level. Return false if it is too late for that."""
    statement = options.isolation_statement
    if statement and connection.dialect.driver.startswith(("psycopg", "asyncpg")):
        if _is_autocommit(connection) or not is_idle(connection):
            return False
        try:
            execute(connection, statement)
        except exc.DBAPIError as error:
            if is_standby(error):
                connection.invalidate()
                error.connection_invalidated = True
            raise
    return True


def require_isolation(connection: Connection, options: Options) -> None:
    if not isolate(connection, options):
        [level] = execute(connection, "SHOW transaction_isolation")
        if not options.allows_isolation(level):
            raise TransactionError(
                f"The route asks for the isolation level {options.isolation}, but the session's"
                f" transaction had already begun as {level}. Set the level on the engine instead."
            )


def is_unreachable(error: BaseException) -> bool:
    """Whether no connection could be had, or it was lost, by the signs that SQLAlchemy adds."""
    for cause in causes(error):
        if isinstance(cause, exc.TimeoutError) or getattr(cause, "connection_invalidated", False):
            return True
        # asyncpg fails to connect with the same errors as a view's call to any other service.
        if isinstance(cause, OSError | asyncio.TimeoutError):
            modules = (f.f_globals.get("__name__", "") for f, _ in walk_tb(cause.__traceback__))
            if any(module.startswith("sqlalchemy.pool") for module in modules):
                return True
    return False
