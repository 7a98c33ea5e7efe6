"""Django's connection, as `once` and a lease need it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from django.db import connections

from .._db import database as _database
from .._db.django import Database, query_text
from .._sql.calls import Call, Row


class JobDatabase(_database.Database):
    """Keeps a pool's connection, on which the job may have a cursor open, as `iterator()` has."""

    def __init__(self, using: str) -> None:
        self._using, self._db, self._connection = using, Database(using), connections[using]

    async def fetch(self, call: Call) -> Row:
        return self._db.fetch(call)

    async def renew(self, call: Call) -> None:
        # Django gives each thread a connection of its own.
        try:
            Database(self._using).fetch(call)
        finally:
            connections[self._using].close()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        def check(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            _database.refuse_end_of_transaction(query_text(sql, self._connection))
            return execute(sql, *rest)

        with self._db.transaction(), self._connection.execute_wrapper(check):
            yield

    @asynccontextmanager
    async def own_transaction(self) -> AsyncIterator[None]:
        await self.require_no_transaction()
        async with self.transaction():
            yield

    async def require_no_transaction(self) -> None:
        if self.in_transaction() or not self._connection.settings_dict["AUTOCOMMIT"]:
            self._db.require_no_transaction()

    def in_transaction(self) -> bool:
        connection = self._connection
        # get_autocommit() would open a closed connection, even from the renewal's thread.
        is_manual = connection.connection is not None and not connection.autocommit
        return bool(connection.in_atomic_block or is_manual)
