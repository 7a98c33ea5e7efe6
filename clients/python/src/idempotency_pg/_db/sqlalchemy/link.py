"""A pooled connection of SQLAlchemy's as a link, and the places at which the hook hears of it.

The listeners are added once for all engines, because adding them for each request is slow.
"""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import Connection, Dialect, Engine, PoolProxiedConnection, event, exc
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.default import DefaultExecutionContext

from ..._sql.errors import TransactionError, Unavailable
from .. import hook
from ..link import Link


class PooledLink(Link):
    def __init__(self, dialect: Dialect, pooled: PoolProxiedConnection) -> None:
        self._dialect, self.source = dialect, pooled
        self.driver, self.dbapi = pooled.driver_connection, pooled.dbapi_connection
        # Each engine has a dialect of its own, which the engines that differ in options share.
        self.place = weakref.ref(dialect)
        self.is_postgres = is_postgres(dialect)
        self.is_asyncpg = dialect.driver == "asyncpg"

    def is_held(self) -> bool:
        return bool(self.source.is_valid)

    @contextmanager
    def library_errors(self) -> Iterator[None]:
        dialect, base = self._dialect, self._dialect.loaded_dbapi.Error
        try:
            yield
        except base as error:
            is_lost = dialect.is_disconnect(error, self.source, None)
            raise exc.DBAPIError.instance(
                None, None, error, base, connection_invalidated=is_lost, dialect=dialect
            ) from error


def link_of(connection: Connection) -> PooledLink:
    return PooledLink(connection.dialect, connection.connection)


def is_connected(connection: Connection) -> bool:
    return not (connection.closed or connection.invalidated)


def is_postgres(dialect: Dialect) -> bool:
    return dialect.name == "postgresql" and dialect.driver.startswith(("psycopg", "asyncpg"))


def require_postgres(dialect: Dialect) -> None:
    if not is_postgres(dialect):
        raise TransactionError(
            f"The engine uses {dialect.name}+{dialect.driver}. Keys need PostgreSQL, through"
            " psycopg, psycopg2 or asyncpg."
        )


@contextmanager
def _driver_errors() -> Iterator[None]:
    """Where SQLAlchemy wraps an error itself, it also drops a connection that was lost."""
    try:
        yield
    except exc.DBAPIError as error:
        original = error.orig or error
        raise original from original.__cause__


def _before_statement(method: str, cursor: object, sql: str, *rest: Any) -> bool:
    """Returns true if it has run the statement."""
    # While a dialect sets up its first connection, it runs statements without a context.
    context: DefaultExecutionContext | None = rest[-1]
    if context is None or not hook.is_watched():
        return False
    link = link_of(context.root_connection)
    is_plain = method != "do_executemany" and not context.execution_options.get("stream_results")
    if not hook.before_statement(link, sql, is_plain):
        return False
    with _driver_errors():
        hook.run_alone(link, partial(getattr(context.dialect, method), cursor, sql, *rest))
    return True


for _method in "do_execute", "do_executemany", "do_execute_no_params":
    event.listen(Engine, _method, partial(_before_statement, _method))


@event.listens_for(Engine, "prepare_twophase")
def _before_prepare(connection: Connection, _xid: object) -> None:
    if hook.is_watched():
        hook.before_statement(link_of(connection), "PREPARE TRANSACTION")


@event.listens_for(Engine, "commit_twophase")
def _before_one_phase_commit(connection: Connection, xid: object, is_prepared: bool) -> None:
    if not is_prepared:
        _before_prepare(connection, xid)


@event.listens_for(Engine, "handle_error")
def _after_error(context: ExceptionContext) -> None:
    error, connection = context.original_exception, context.connection
    if hook.is_watched() and connection and is_connected(connection):
        noted = Unavailable(str(error)) if context.is_disconnect else error
        hook.on_error(link_of(connection), noted)


@event.listens_for(Engine, "commit")
def on_commit(connection: Connection) -> None:
    _attach_hook(connection.dialect)


@event.listens_for(Engine, "do_connect")
def _attach_hook(dialect: Dialect, *_: object) -> None:
    """No event tells that a commit has succeeded, or that asyncpg has failed to connect."""
    members = vars(dialect)
    if "_idempotency_pg" not in members:
        members["_idempotency_pg"] = True
        members["do_commit"] = partial(_commit, dialect, dialect.do_commit)
        members["connect"] = partial(_connect, dialect.connect)


def _commit(dialect: Dialect, do_commit: Callable[[Any], None], pooled: Any) -> None:
    if hook.is_watched() and isinstance(pooled, PoolProxiedConnection):
        with _driver_errors():
            hook.commit(PooledLink(dialect, pooled), partial(do_commit, pooled), pooled.rollback)
    else:
        do_commit(pooled)


def _connect(connect: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        return connect(*args, **kwargs)
    except (OSError, asyncio.TimeoutError) as error:
        # A view's call to any other service fails with the same errors.
        vars(error)["sqlstate"] = Unavailable.sqlstate
        raise
