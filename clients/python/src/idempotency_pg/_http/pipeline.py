"""Sends a call of the guard's in the same round trip as BEGIN or COMMIT.

A guarded request then makes as many round trips as a plain transaction. psycopg's own pipeline mode
would wait for BEGIN by itself, so this drives libpq's, and leaves the waiting to psycopg.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from .._calls import Call, Row, typed_errors

if TYPE_CHECKING:
    import psycopg
    from psycopg.abc import PQGen


def serves(driver: object) -> bool:
    """Whether this short cut can be taken on a driver's connection. It is never needed."""
    module = sys.modules.get("psycopg")
    return (
        module is not None
        and isinstance(driver, module.BaseConnection)
        and hasattr(driver, "lock")
        and _is_supported()
    )


@cache
def _is_supported() -> bool:
    """It takes libpq 14, and some members of psycopg that its manual does not promise."""
    import psycopg

    try:
        from psycopg.errors import error_from_result  # noqa: F401
        from psycopg.generators import fetch_many, send  # noqa: F401
    except ImportError:
        return False
    is_known = hasattr(psycopg, "capabilities") and hasattr(psycopg.Connection, "wait")
    return is_known and psycopg.capabilities.has_pipeline()


def fetch(db: psycopg.Connection[Any], call: Call, commit: bool) -> Row:
    with db.lock:
        return db.wait(_exchange(db, call, commit))


async def fetch_async(db: psycopg.AsyncConnection[Any], call: Call, commit: bool) -> Row:
    async with db.lock:
        return await db.wait(_exchange(db, call, commit))


def _exchange(db: psycopg.BaseConnection[Any], call: Call, commit: bool) -> PQGen[Row]:
    """Afterwards psycopg sends no BEGIN or COMMIT of its own, since it goes by the status."""
    from psycopg import errors, generators
    from psycopg.adapt import PyFormat, Transformer
    from psycopg.pq import ExecStatus, TransactionStatus

    pgconn, adapter = db.pgconn, Transformer(db)
    values = adapter.dump_sequence(call.values, [PyFormat.AUTO] * len(call.values))
    begin = pgconn.transaction_status == TransactionStatus.IDLE and not db.autocommit

    pgconn.enter_pipeline_mode()
    if begin:
        pgconn.send_query_params(_begin_command(db), None)
    pgconn.send_query_params(call.sql.encode(), values, adapter.types, adapter.formats)
    if commit:
        pgconn.send_query_params(b"COMMIT", None)  # The server skips it if the call fails.
    pgconn.pipeline_sync()
    yield from generators.send(pgconn)
    results = []
    for _ in range(begin + 1 + commit + 1):  # The last is the answer to the sync.
        results += yield from generators.fetch_many(pgconn)
    pgconn.exit_pipeline_mode()

    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            with typed_errors():
                raise errors.error_from_result(result, encoding=db.info.encoding)
    adapter.set_pgresult(results[begin])
    [row] = adapter.load_rows(0, 1, tuple)
    return row


def _begin_command(db: psycopg.BaseConnection[Any]) -> bytes:
    words = ["BEGIN"]
    if db.isolation_level is not None:
        words += ["ISOLATION LEVEL", db.isolation_level.name.replace("_", " ")]
    if db.read_only is not None:
        words.append("READ ONLY" if db.read_only else "READ WRITE")
    return " ".join(words).encode()
