"""Running a statement without parameters on whatever an application has, with any driver."""

import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .errors import IdempotencyError

Target = Any
"""A URL, a connection of a driver's or Django's, or SQLAlchemy's Engine, Connection or Session."""


def run_script(target: Target, sql: str) -> None:
    if isinstance(target, str):
        _run_at_url(target, sql)
    elif "sqlalchemy" in sys.modules and hasattr(target, "dialect") | hasattr(target, "get_bind"):
        _run_in_sqlalchemy(target, sql)
    elif hasattr(target, "cursor") and not hasattr(target, "fetchval"):
        with closing(_require_synchronous(target).cursor()) as cursor:
            cursor.execute(sql)
    else:
        raise TypeError(f"This needs a URL or a synchronous connection, not {target!r}.")


def _require_synchronous(target: Target) -> Any:
    if hasattr(target, "__aenter__") or hasattr(target, "sync_engine"):
        raise TypeError(
            "This cannot wait for an asynchronous connection. Pass its URL, or with SQLAlchemy"
            " write: await connection.run_sync(install)"
        )
    return target


def _run_at_url(url: str, sql: str) -> None:
    if url.startswith("postgresql+asyncpg:") and find_spec("asyncpg"):
        # The caller's thread may have a running loop, as when a server imports the application.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _run_with_asyncpg(url, sql)).result()
        return
    driver = next(filter(find_spec, ("psycopg", "psycopg2")), None)
    if driver is None:
        raise IdempotencyError(
            "Install psycopg or psycopg2, or begin the URL with postgresql+asyncpg:// for asyncpg."
        )
    # A URL of SQLAlchemy's names the driver too.
    url = re.sub(r"^postgresql\+\w+:", "postgresql:", url)
    with closing(import_module(driver).connect(url)) as connection:
        run_script(connection, sql)
        connection.commit()


async def _run_with_asyncpg(url: str, sql: str) -> None:
    from sqlalchemy import NullPool
    from sqlalchemy.ext.asyncio import create_async_engine

    async with create_async_engine(url, poolclass=NullPool).begin() as connection:
        await connection.run_sync(_run_in_sqlalchemy, sql)


def _run_in_sqlalchemy(target: Any, sql: str) -> None:
    from sqlalchemy import Connection, Engine, TextClause
    from sqlalchemy.ext.compiler import compiles

    if isinstance(_require_synchronous(target), Engine):
        with target.begin() as connection:
            # Left in the pool, it would be shared by the workers that a server forks afterwards.
            connection.detach()
            _run_in_sqlalchemy(connection, sql)
    elif isinstance(target, Connection):
        target.exec_driver_sql(sql, execution_options={"no_parameters": True})
    elif hasattr(target, "get_bind"):
        _run_in_sqlalchemy(target.connection(), sql)
    else:
        # Under `alembic upgrade --sql` the connection only prints. text() would double each %.
        class Verbatim(TextClause):
            inherit_cache = False

        compiles(Verbatim)(lambda *_, **__: sql)
        target.execute(Verbatim(""))
