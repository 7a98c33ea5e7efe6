"""Sends a call of the guard's in the same round trip as BEGIN or COMMIT.

A guarded request then makes as many round trips as a plain transaction. psycopg's own pipeline mode
would wait for BEGIN by itself, so this drives libpq's, and leaves the waiting to psycopg.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .._sql.calls import Call, Row
from .prepared import Prepared

if TYPE_CHECKING:
    from psycopg import BaseConnection
    from psycopg.abc import PQGen

# libpq's numbers, for a transaction and for a result.
_IDLE, _COMMAND_OK, _FATAL_ERROR = 0, 1, 7
_NO_SUCH_STATEMENT = "26000"
_PID = b"SELECT pg_catalog.pg_backend_pid()"
_prepared: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()


def serves(driver: Any) -> bool:
    """Whether a connection is psycopg 3's, on libpq 14 or later, and not in a pipeline already."""
    psycopg = sys.modules.get("psycopg")
    if psycopg is None or not isinstance(driver, psycopg.BaseConnection):
        return False
    can = getattr(psycopg, "capabilities", None)  # The base package cannot require psycopg 3.2.
    return bool(can and can.has_pipeline()) and not driver.pgconn.pipeline_status


def fetch(dbapi: Any, call: Call, commit: bool) -> Row:
    async def fetch_async(db: Any) -> Any:
        async with db.lock:
            with _closing_if_cut_short(db):
                return await db.wait(_exchange(db, call, commit))

    if hasattr(dbapi, "run_async"):
        return tuple(dbapi.run_async(fetch_async))
    with dbapi.lock, _closing_if_cut_short(dbapi):
        return tuple(dbapi.wait(_exchange(dbapi, call, commit)))


@contextmanager
def _closing_if_cut_short(db: BaseConnection[Any]) -> Iterator[None]:
    """An exception such as gevent's Timeout leaves results unread, and the connection useless."""
    try:
        yield
    finally:
        if not db.closed and db.pgconn.pipeline_status:
            db.pgconn.finish()


def _exchange(db: BaseConnection[Any], call: Call, commit: bool, again: bool = False) -> PQGen[Row]:
    """Afterwards psycopg sends no BEGIN or COMMIT of its own, since it goes by the status."""
    from psycopg import errors, generators
    from psycopg.adapt import Transformer

    # Where psycopg prepares statements itself, it drops them all after any rollback.
    prepared = _prepared.get(db) or _prepared.setdefault(db, Prepared(db.prepare_threshold is None))
    pgconn, encoding = db.pgconn, db.info.encoding
    sql, values = call.sql().encode(), [_dump(value, encoding) for value in call.values]
    # Only in the binary format does the server see, and refuse, a NUL in a string.
    formats = [int(not isinstance(value, int | timedelta)) for value in call.values]
    begin = again or (pgconn.transaction_status == _IDLE and (commit or not db.autocommit))
    statement, ask_pid = prepared.statement(sql, begin, commit), prepared.needs_pid
    prepare = statement is not None and not statement.is_prepared
    before = [b"ROLLBACK"] * again + ([_begin_command(db)] if begin else []) + [_PID] * ask_pid

    pgconn.enter_pipeline_mode()
    for command in before:
        pgconn.send_query_params(command, None)
    if statement and prepare:
        pgconn.send_prepare(statement.name, sql)
    if statement:
        pgconn.send_query_prepared(statement.name, values, formats)
    else:
        pgconn.send_query_params(sql, values, None, formats)
    if commit:
        pgconn.send_query_params(b"COMMIT", None)  # The server skips it if the call fails.
    pgconn.pipeline_sync()
    yield from generators.send(pgconn)
    place, results = len(before) + prepare, []
    for _ in range(place + 1 + commit + 1):  # The last is the answer to the sync.
        results += yield from generators.fetch_many(pgconn)
    pgconn.exit_pipeline_mode()

    if statement and prepare:
        statement.is_prepared = results[len(before)].status == _COMMAND_OK
    for result in results:
        if result.status == _FATAL_ERROR:
            error = errors.error_from_result(result, encoding=encoding)
            if statement and error.sqlstate == _NO_SUCH_STATEMENT:
                prepared.forbid()
                if begin:
                    return (yield from _exchange(db, call, commit, again=True))
            raise error
    if ask_pid:
        prepared.allow(pgconn.backend_pid, results[len(before) - 1].get_value(0, 0))
    adapter = Transformer(db)
    adapter.set_pgresult(results[place])
    return adapter.load_rows(0, 1, tuple)[0]


def _dump(value: Any, encoding: str) -> Any:
    """psycopg would choose a type by each value, but a prepared statement keeps its first."""
    if isinstance(value, str):
        # To psycopg too, SQL_ASCII means UTF-8.
        return value.encode("utf-8" if encoding == "ascii" else encoding)
    if isinstance(value, timedelta):
        return b"%+d days %+d s %+d us" % (value.days, value.seconds, value.microseconds)
    return b"%d" % value if isinstance(value, int) else value


def _begin_command(db: BaseConnection[Any]) -> bytes:
    if db.autocommit:
        # The call is alone in this transaction. Without one, a proxy might take it for a read.
        return b"BEGIN ISOLATION LEVEL READ COMMITTED"
    words = ["BEGIN"]
    if db.isolation_level is not None:
        words += ["ISOLATION LEVEL", db.isolation_level.name.replace("_", " ")]
    if db.read_only is not None:
        words.append("READ ONLY" if db.read_only else "READ WRITE")
    return " ".join(words).encode()
