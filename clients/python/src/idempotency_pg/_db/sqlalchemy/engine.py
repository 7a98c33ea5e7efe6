"""An engine, on which a lease's calls never wait for the application's pool.

They use a second pool with the same settings, which opens connections only as they are needed.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine, PoolProxiedConnection, event
from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.util import await_only, greenlet_spawn

from ..._context import within
from ..._coroutines import Pending, T
from ..._sql.calls import Call, Row
from ..._sql.errors import is_standby, is_unavailable
from ..database import Server
from .link import PooledLink, require_postgres

_SPARE = "_idempotency_pg_pool"


class _SparePool:
    def __init__(self, engine: Engine) -> None:
        self.pool, self._is_async = engine.pool.recreate(), engine.dialect.is_async
        self._has_connected = self._is_connecting = False

    def connect(self) -> PoolProxiedConnection:
        # Before SQLAlchemy 2.0.25, a second task would block the event loop for ever, on the
        # thread lock that a recreated pool holds during its first connection.
        while self._is_async and self._is_connecting:
            await_only(asyncio.sleep(0.005))
        self._is_connecting = not self._has_connected
        try:
            pooled = self.pool.connect()
            self._has_connected = True
            return pooled
        finally:
            self._is_connecting = False


class EngineServer(Server):
    def __init__(self, engine: Engine) -> None:
        self._engine, self.is_async = engine, engine.dialect.is_async
        self.place = weakref.ref(engine.dialect)

    async def run(self, function: Callable[..., T], *args: object) -> T:
        return await greenlet_spawn(function, *args) if self.is_async else function(*args)

    async def fetch_apart(self, call: Call) -> Row:
        return await self.run(self._fetch_apart, call)

    def on_loop(self, coroutine: Pending[T]) -> T:
        async def wait() -> T:
            return await coroutine

        with suppress(MissingGreenlet):
            return await_only(wait())
        return super().on_loop(coroutine)

    def _fetch_apart(self, call: Call, is_first_try: bool = True) -> Row:
        dialect = self._engine.dialect
        members = vars(dialect)
        spare = members.get(_SPARE) or members.setdefault(_SPARE, _SparePool(self._engine))
        with within(watch=None, spender=None):
            pooled = spare.connect()
        try:
            driver: Any = pooled.dbapi_connection
            driver.commit()  # A hook of the application's may have begun a transaction.
            dialect.set_isolation_level(driver, "AUTOCOMMIT")
            return PooledLink(dialect, pooled).fetch_alone(call)
        except BaseException as error:
            is_stale = is_unavailable(error) or is_standby(error)
            if is_stale or not isinstance(error, Exception):
                pooled.invalidate()
            if not (is_stale and is_first_try):
                raise
        finally:
            pooled.close()
        _drop_spare_pool(self._engine)
        return self._fetch_apart(call, is_first_try=False)


def server_of(engine: object) -> EngineServer:
    found = getattr(engine, "sync_engine", engine)
    if not isinstance(found, Engine):
        raise TypeError(
            f"engine must be an Engine or an AsyncEngine, not {type(engine).__name__}, because the"
            " middleware sees only the commits that go through SQLAlchemy."
        )
    require_postgres(found.dialect)
    return EngineServer(found)


@event.listens_for(Engine, "engine_disposed")
def _drop_spare_pool(engine: Engine) -> None:
    if spare := vars(engine.dialect).pop(_SPARE, None):
        spare.pool.dispose()
