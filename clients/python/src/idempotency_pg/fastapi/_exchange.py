"""One guarded request, which the route and the decorator handle between them.

Only the route sees the raw body and the serialized response. Only the decorator sees the session
and the scope, once FastAPI has run the dependencies.
"""

import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from fastapi import Request, Response
from sqlalchemy.orm import Session

from .._context import holding
from .._coroutines import run_now
from .._db.sqlalchemy.database import SessionDatabase
from .._db.sqlalchemy.sessions import request_isolation
from .._http.answer import Answer
from .._http.key import read_key
from .._http.leased import runner_for
from .._http.options import Options
from .._http.request import StoredRequest
from .._http.runner import Keyed
from .._lease.spender import spender_above
from .._sql.errors import TransactionError
from ._request import ask, read_stored
from ._response import as_answer
from ._threads import run

T = TypeVar("T")

# The attribute by which the decorator tells the route about a view.
SETTINGS = "_idempotency_pg"


@dataclass(frozen=True)
class Settings:
    name: str
    options: Options
    is_async: bool
    may_have_session: bool
    """Whether the view's or the scope's dependencies could give it one."""


class Replay(BaseException):
    """Takes a stored answer past the view. It is no error, so `except Exception` lets it by."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Exchange:
    def __init__(self, settings: Settings, request: Request) -> None:
        self.request, self._settings = request, settings
        self.runner = runner_for(settings.options, settings.name, as_answer)
        self.offered: list[object] = []
        """What may be a session among the route's own dependencies."""
        # A thread runs on after its request is cancelled, as by a timeout. Each holds this lock
        # while it uses the session, so that the rollback comes after it.
        self.lock = threading.Lock()
        self._is_closed = self._is_keyless = False
        self._stored: StoredRequest | None = None
        self._given: dict[Callable[..., Any], object] = {}

    async def read(self) -> None:
        options, spender = self._settings.options, spender_above()
        if spender and not await spender.on_loop(spender.step_aside()):
            self._is_keyless = not options.key
        self._stored = await read_stored(self.request, options)
        if options.may_have_key(self.request.headers.getlist(options.header)):
            for function in filter(None, (options.key, options.request)):
                self._given[function] = await ask(function, self.request)

    async def begin(self, session: Session, scope: object) -> None:
        if self._is_closed:
            raise TransactionError("The request was cancelled before its view began.")
        options, given = self._settings.options, self._given.get
        header = self.request.headers.getlist(options.header)
        key = None if self._is_keyless else read_key(header, options, given)
        keyed = Keyed.of(key, scope, self._stored, options, given)
        db = SessionDatabase(session, self._settings.is_async, options.isolation)
        if replay := await self.runner.begin(db, keyed):
            await self.runner.close()
            raise Replay(replay)

    async def flush_for(self, result: object) -> None:
        """Give rows their ids before FastAPI serializes them."""
        if not isinstance(result, Response):
            await self.runner.db.flush()

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        def in_thread(coroutine: Coroutine[Any, Any, T]) -> T:
            with self.lock:
                return run_now(coroutine)

        return await run(coroutine, self._settings.is_async, in_thread)

    async def close(self) -> None:
        self._is_closed = True
        try:
            if self.lock.locked() or self.runner.is_open:
                with anyio.CancelScope(shield=True):
                    await self.run(self.runner.close())
        finally:
            self.runner.report()

    @contextmanager
    def serving(self) -> Iterator[None]:
        level = holding(request_isolation, self._settings.options.isolation)
        with holding(_exchange, self), level, self.runner.watch.watching():
            yield


_exchange: ContextVar[Exchange | None] = ContextVar("idempotency_pg", default=None)


def current_exchange() -> Exchange:
    if exchange := _exchange.get():
        return exchange
    raise TypeError(
        "@idempotent needs its route class. Write APIRouter(route_class=IdempotentRoute),"
        " or app.router.route_class = IdempotentRoute before the first route."
    )
