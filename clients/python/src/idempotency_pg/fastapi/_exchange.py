"""One guarded request, which the route and the decorator handle between them.

Only the route sees the raw body and the serialized response. Only the decorator sees the session
and the scope, once FastAPI has run the dependencies.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import anyio
from fastapi import Request, Response
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from .._db.sqlalchemy import as_current
from .._db.sqlalchemy.leased import LeasedView
from .._db.sqlalchemy.view import GuardedView
from .._db.strays import Strays
from .._http.answer import Answer
from .._http.key import read_key
from .._http.options import Options
from .._http.problem import Problem
from .._http.request import Arguments
from .._sql.errors import TransactionError
from ._leased import as_answer

T = TypeVar("T")

# The attribute by which the decorator tells the route about a view.
SETTINGS = "_idempotency_pg"


@dataclass(frozen=True)
class Settings:
    options: Options
    format_problem: Callable[[Problem], Response] | None
    is_async: bool
    strays: Strays


class Replay(BaseException):
    """Takes a stored answer past the view. It is no error, so `except Exception` lets it by."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Exchange:
    def __init__(self, settings: Settings, request: Request, arguments: Arguments | None) -> None:
        self.request = request
        self.view = (
            LeasedView(settings.options, settings.strays, as_answer, settings.is_async)
            if settings.options.lease
            else GuardedView(settings.options, settings.strays)
        )
        self._settings, self._arguments = settings, arguments
        # A thread runs on after its request is cancelled, as by a timeout. Each holds this lock
        # while it uses the session, so that the rollback comes after it.
        self.lock = threading.Lock()
        self._is_closed = False

    def begin(self, session: Session, scope: object) -> None:
        if self._is_closed:
            raise TransactionError("The request was cancelled before its view began.")
        options = self._settings.options
        key = read_key(self.request.headers.getlist(options.header), options)
        if replay := self.view.begin(session, key, scope, self._arguments):
            raise Replay(replay)

    def flush_for(self, result: object) -> Callable[[], None] | None:
        """Return the flush, if any, that gives rows their ids before FastAPI serializes them."""
        if not isinstance(result, Response) and self.view.needs_flush():
            return self.view.flush
        return None

    async def run(self, function: Callable[[], T]) -> T:
        """Run a function that uses the session, without blocking the event loop."""
        if self._settings.is_async:
            return await greenlet_spawn(function)

        def in_thread() -> T:
            with self.lock:
                return function()

        # Threads that wait for a connection must not keep this one from giving its own back.
        return await anyio.to_thread.run_sync(in_thread, limiter=anyio.CapacityLimiter(1))

    async def close(self) -> None:
        self._is_closed = True
        try:
            if self.lock.locked() or self.view.needs_close:
                with anyio.CancelScope(shield=True):
                    await self.run(self.view.close)
        finally:
            self.view.report()


_exchange: ContextVar[Exchange] = ContextVar("idempotency_pg")


@contextmanager
def serving(exchange: Exchange) -> Iterator[None]:
    token = _exchange.set(exchange)
    try:
        with as_current(exchange.view):
            yield
    finally:
        _exchange.reset(token)


def current_exchange() -> Exchange:
    if exchange := _exchange.get(None):
        return exchange
    raise TypeError(
        "@idempotent needs its route class. Write APIRouter(route_class=IdempotentRoute),"
        " or app.router.route_class = IdempotentRoute before the first route."
    )
