"""A connection of Django's as a link, and the places at which the hook hears of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import Error
from django.db.backends.signals import connection_created

from ..._sql.calls import Call, Row
from ..._sql.errors import LeaseLost, sqlstate
from .. import hook, pipeline
from ..link import Link

# The methods of a driver's cursor that Django passes on without calling its execute wrappers.
_UNWRAPPED = "callproc", "copy", "copy_expert", "copy_from", "stream"


class DjangoLink(Link):
    def __init__(self, connection: Any) -> None:
        self.source, self.place = connection, place_of(connection)
        self.driver = self.dbapi = connection.connection
        self.is_postgres = connection.vendor == "postgresql"

    def is_held(self) -> bool:
        return self.source.connection is self.driver and not self.driver.closed

    def library_errors(self) -> Any:
        return self.source.wrap_database_errors

    def run_with(self, statement: Callable[[], object], call: Call) -> Row | None:
        # In a pipeline, a wrapper of the application's would see neither the rows nor the error.
        if not pipeline.serves(self.driver) or len(self.source.execute_wrappers) > 1:
            return None
        from psycopg import RawCursor

        sql, errors = call._replace(schema=self.facts().schema).sql(), list[Exception]()
        with RawCursor(self.driver) as cursor, self.driver.cursor() as control:
            # The first error counts. The others only say that the pipeline was aborted.
            try:
                with self.library_errors(), self.driver.pipeline():
                    try:
                        with self.library_errors():
                            control.execute("BEGIN")
                            statement()
                            cursor.execute(sql, call.values, prepare=False)
                            control.execute("COMMIT")
                    except Exception as error:
                        errors.append(error)
            except Exception as error:
                errors.append(error)
            finally:
                self.abort()
            if errors and sqlstate(errors[0]) == "ID003":
                raise LeaseLost(str(errors[0])) from errors[0]
            if errors:
                raise errors[0]
            return tuple(cursor.fetchall()[0])


def place_of(connection: Any) -> tuple[object, ...]:
    settings = connection.settings_dict
    return connection.alias, settings["HOST"], settings["PORT"], settings["NAME"]


def attach_hook(connection: Any, **_: object) -> None:
    """Django has no signal before a commit, and on_commit would be too late."""
    if _execute not in connection.execute_wrappers:
        # The application's own wrappers are pushed and popped at the other end.
        connection.execute_wrappers.insert(0, _execute)
    if not vars(connection).setdefault("_idempotency_pg", False):
        connection._idempotency_pg = True
        connection.commit = partial(_commit, connection, connection.commit)
        for name in "make_cursor", "make_debug_cursor":
            setattr(connection, name, partial(_make_cursor, connection, getattr(connection, name)))


connection_created.connect(attach_hook)


def _execute(
    execute: Callable[..., object], sql: Any, params: object, many: bool, context: dict[str, Any]
) -> object:
    if not hook.is_watched():
        return execute(sql, params, many, context)
    link, results = DjangoLink(context["connection"]), []
    is_plain = not (many or getattr(context["cursor"].cursor, "name", None))
    try:
        if not hook.before_statement(link, _text(sql, link), is_plain):
            return execute(sql, params, many, context)
        hook.run_alone(link, lambda: results.append(execute(sql, params, many, context)))
        return results[0]
    except Error as error:
        hook.on_error(link, error)
        raise


def _text(sql: Any, link: Link) -> str:
    """Both drivers also take bytes, and objects of their module `sql`."""
    if hasattr(sql, "as_string"):
        sql = sql.as_string(link.driver)
    return sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)


def _commit(connection: Any, commit: Callable[[], None]) -> None:
    if hook.is_watched() and connection.connection is not None and not connection.in_atomic_block:
        hook.commit(DjangoLink(connection), commit, connection.rollback)
    else:
        commit()


def connect_watched(connection: Any, connect: Callable[[], None]) -> None:
    """After a step, a pool may have no connection to give, and no execute wrapper hears it."""
    try:
        connect()
    except Exception as error:
        hook.on_error(DjangoLink(connection), error)
        raise


def _make_cursor(connection: Any, make: Callable[[Any], Any], inner: Any) -> Any:
    def call(name: str, method: Callable[..., object], *args: object, **kwargs: object) -> object:
        if hook.is_watched():
            hook.before_statement(DjangoLink(connection), name, is_plain=False)
        return method(*args, **kwargs)

    cursor = make(inner)
    for name in _UNWRAPPED if hook.is_watched() else ():
        if hasattr(inner, name):
            setattr(cursor, name, partial(call, name, getattr(cursor, name)))
    return cursor
