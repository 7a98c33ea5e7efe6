"""A psycopg connection. Nothing here imports psycopg before it is given one."""

from contextlib import AsyncExitStack
from threading import RLock
from typing import Any

from .._sql import calls
from .._sql.calls import Call, Facts, Row
from .._sql.errors import IdempotencyError, TransactionError, typed_errors
from .database import Database, Purpose
from .link import known_facts


class PsycopgDatabase(Database):
    def __init__(self, db: Any, is_async: bool = False) -> None:
        if not hasattr(db, "transaction") or not hasattr(db, "pgconn"):
            raise TypeError(
                f"This needs a connection of psycopg 3, not {type(db).__name__}. For another"
                " driver, use idempotency_pg.sqlalchemy or idempotency_pg.django."
            )
        self._db, self.is_async = db, is_async
        self.place = db.info.host, db.info.port, db.info.dbname
        self._block = AsyncExitStack()
        # A renewal that came after the finish would break the transaction that has it.
        self._turn = RLock()

    async def begin(self, purpose: Purpose) -> None:
        if self.is_async:
            await self._block.enter_async_context(self._db.transaction())
        else:
            self._block.enter_context(self._db.transaction())

    async def commit(self, last_call: Call | None = None) -> None:
        if last_call:
            await self.fetch(last_call)
        await self._block.aclose()

    async def end(self) -> None:
        await self._block.__aexit__(Exception, Exception(), None)  # That makes it roll back.

    async def fetch(self, call: Call) -> Row:
        with self._turn:
            if (facts := known_facts.get(self.place)) is None:
                facts = known_facts[self.place] = Facts(*await self._run(calls.FACTS))
            try:
                return await self._run(call._replace(schema=facts.schema))
            except IdempotencyError as error:
                if type(error) is IdempotencyError:  # The functions are missing, or have moved.
                    known_facts.clear()
                raise

    async def fetch_apart(self, call: Call) -> Row:
        await self.require_no_transaction()
        return await self.fetch(call)

    async def renew(self, call: Call) -> None:
        # There is no other connection. psycopg lets threads and tasks take turns on this one.
        with self._turn:
            if self._db.info.transaction_status.name == "IDLE":
                await self.fetch(call)

    async def require_no_transaction(self) -> None:
        if not self._db.autocommit or self.in_transaction():
            raise TransactionError(
                "A lease needs a connection with autocommit=True and no open transaction, because"
                " the lease and each checkpoint must be committed before the outside call."
            )

    def in_transaction(self) -> bool:
        # A renewal makes the connection active, but in no transaction.
        with self._turn:
            return self._db.info.transaction_status.name in ("INTRANS", "INERROR")

    async def _run(self, call: Call) -> Row:
        from psycopg import AsyncRawCursor, RawCursor, rows

        # A connection's own cursors may bind on the client, which would put requests and tokens in
        # the server's log.
        with typed_errors():
            if self.is_async:
                async with AsyncRawCursor(self._db, row_factory=rows.tuple_row) as waiting:
                    return (await (await waiting.execute(call.sql(), call.values)).fetchall())[0]
            with RawCursor(self._db, row_factory=rows.tuple_row) as cursor:
                return cursor.execute(call.sql(), call.values).fetchall()[0]
