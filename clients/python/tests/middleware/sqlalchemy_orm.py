"""The steps of a script on SQLAlchemy, with a synchronous engine or an asynchronous one."""

import os
from io import StringIO
from uuid import uuid4

from either import Work, done, entered
from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from .options import PATIENCE, POOL_SIZE
from .script import Tasks, Threads

COPY = "COPY work (mark) FROM STDIN"


def engine_options(driver):
    unprepared = {
        "psycopg": {"prepare_threshold": None},
        "psycopg2": {},
        "asyncpg": {
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": lambda: str(uuid4()),
        },
    }
    return {
        "pool_size": POOL_SIZE,
        "max_overflow": 0,
        "pool_timeout": PATIENCE,
        "connect_args": unprepared[driver] if "POOLED" in os.environ else {},
    }


def lacks(driver):
    return {"several-statements": "asyncpg prepares each string."} if driver == "asyncpg" else {}


async def first_row(connection, text):
    result = await done(connection.exec_driver_sql(text))
    return result.first() if result.returns_rows else None


class Orm:
    """`write` commits a session of its own, and `sql` runs in autocommit mode."""

    def __init__(self, engine, held=None):
        self._engine, self._held = engine, held
        is_sync = isinstance(engine, Engine)
        self.waits, self._make_session = (
            (Threads(), Session) if is_sync else (Tasks(), AsyncSession)
        )

    async def write(self, mark):
        await self.transaction(lambda db: db.write(mark))

    async def copy(self, mark):
        await self.transaction(lambda db: db.copy(mark))

    async def sql(self, text):
        if not self._held:
            return await self.session(lambda db: db.sql(text))
        return await first_row(self._held, text)

    async def transaction(self, body, level=None):
        bind = self._engine
        if self._held:
            bind = await self._isolate_held(level or "read committed")
        elif level:
            bind = bind.execution_options(isolation_level=level.upper())
        try:
            async with entered(self._make_session(bind)) as session, entered(session.begin()):
                await body(InTransaction(session, self.waits))
        finally:
            if self._held:
                await self._isolate_held("autocommit")

    async def session(self, body):
        engine = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        async with entered(engine.connect()) as connection:
            return await body(Orm(self._engine, connection))

    async def rest(self):
        pass

    async def beside(self, body):
        await body(self)

    async def _isolate_held(self, level):
        await done(self._held.rollback())  # SQLAlchemy counts autocommit as a transaction too.
        return await done(self._held.execution_options(isolation_level=level.upper()))


class InTransaction:
    def __init__(self, session, waits):
        self._session, self.waits = session, waits

    async def write(self, mark):
        self._session.add(Work(mark=mark))
        await done(self._session.flush())

    async def sql(self, text):
        return await first_row(await done(self._session.connection()), text)

    async def copy(self, mark):
        """COPY is the driver's, inside SQLAlchemy's transaction."""
        await self.sql("SELECT")  # On asyncpg, only a statement begins that transaction.
        connection = await done(self._session.connection())
        driver = getattr(connection, "sync_connection", connection).connection.driver_connection
        if connection.dialect.driver == "asyncpg":
            await driver.copy_records_to_table("work", records=[[mark]], columns=["mark"])
        elif connection.dialect.driver == "psycopg2":
            driver.cursor().copy_expert(COPY, StringIO(mark))
        else:
            async with entered(driver.cursor().copy(COPY)) as copy:
                await done(copy.write_row([mark]))

    async def transaction(self, body):
        async with entered(self._session.begin_nested()):
            await body(self)

    async def rest(self):
        pass
