"""One guarded request, which the route and the decorator handle between them.

Only the route sees the raw body and the serialized response. Only the decorator sees the session
and the scope, once FastAPI has run the dependencies.
"""

import threading
from typing import NamedTuple

import anyio
from fastapi import Request

from .._context import context
from .._coroutines import Pending, T, run_now
from .._db.sqlalchemy.database import SessionDatabase
from .._http.answer import Answer
from .._http.leased import runner_for
from .._lease.spender import spender_above
from .._options import Options
from .._sql.errors import TransactionError
from ._request import StarletteIncoming
from ._response import as_answer
from ._threads import run

# The attribute by which the decorator tells the route about a view.
SETTINGS = "_idempotency_pg"


class Settings(NamedTuple):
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
        self.request, self.options, self._is_async = request, settings.options, settings.is_async
        self.runner = runner_for(StarletteIncoming(request, self.options), settings.name, as_answer)
        self.offered: list[object] = []
        """What may be a session among the route's own dependencies."""
        # A thread runs on after its request is cancelled, as by a timeout. Each holds this lock
        # while it uses the session, so that the rollback comes after it.
        self.lock = threading.Lock()
        self._is_closed = False

    async def read(self) -> None:
        """All that needs the event loop, and that must come before the dependencies."""
        if spender := spender_above():
            self.runner.is_spent_above = not await spender.on_loop(spender.step_aside())
        await (incoming := self.runner.incoming).stored()
        for function in self.options["key"], self.options["request"]:
            if function and incoming.may_have_key:
                await incoming.ask(function)

    async def begin(self, session: object, scope: object) -> None:
        if self._is_closed:
            raise TransactionError("The request was cancelled before its view began.")
        db = SessionDatabase(session, self.options["isolation"])
        if replay := await self.runner.begin(lambda: db, lambda: scope):
            await self.runner.close()
            raise Replay(replay)

    async def conclude(self, answer: Answer) -> Answer:
        sent = await self.runner.settle(answer)
        await self.runner.close()  # In the same thread, since each has its price.
        return sent

    async def run(self, coroutine: Pending[T]) -> T:
        def in_thread(coroutine: Pending[T]) -> T:
            with self.lock:
                return run_now(coroutine)

        return await run(coroutine, self._is_async, in_thread)

    async def close(self) -> None:
        self._is_closed = True
        try:
            if self.lock.locked() or self.runner.is_open:
                with anyio.CancelScope(shield=True):
                    await self.run(self.runner.close())
        finally:
            self.runner.report()


def current_exchange() -> Exchange:
    if isinstance(exchange := context().exchange, Exchange):
        return exchange
    raise TypeError(
        "@idempotent needs its route class. Write APIRouter(route_class=IdempotentRoute),"
        " or app.router.route_class = IdempotentRoute before the first route."
    )
