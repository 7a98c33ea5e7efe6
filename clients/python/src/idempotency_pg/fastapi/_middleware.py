"""The middleware, for any Starlette application."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from typing_extensions import Unpack

from .._db.sqlalchemy.engine import server_of
from .._http.middleware import Passage, middleware_options
from .._http.problem import refuse
from .._options import MiddlewareOptions
from ._request import Replaying
from ._response import headers_of, to_response
from ._route import has_own_guard
from ._threads import run

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

# How long the end of a response waits for a commit in a dependency's teardown. Background tasks
# come before the teardown, and the response must not wait for a slow one.
_TEARDOWN_SECONDS = 0.5


class IdempotencyMiddleware:
    """Guards every request that has a key.

    `scope` takes the request and names the user. It runs before any dependency, and may be async.
    The keys go to the database of `engine`, and the commits of every engine are watched.

        app.add_middleware(IdempotencyMiddleware, engine=engine, scope=user_of_token)
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        engine: "Engine | AsyncEngine",
        scope: Callable[[Request], object],
        **options: Unpack[MiddlewareOptions],
    ) -> None:
        self.app, self._db, self._scope = app, server_of(engine), scope
        self._options = middleware_options(options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        incoming = Replaying(scope, receive, self._options)
        if not incoming.may_be_guarded:
            return await self.app(scope, receive, send)
        passage, app = Passage(incoming, self._db), self.app
        if await incoming.is_for_middleware() and not has_own_guard(scope):
            try:
                if await passage.read(self._scope):
                    replay = await run(passage.begin(), self._db.is_async)
                    app = to_response(replay) if replay else app
            except Exception as error:
                app = refuse(error, self._options, to_response)
        if passage.spender or passage.nobody:
            await _Delivery(passage, send).serve(app, scope, incoming.receive)
        else:
            await app(scope, incoming.receive, send)


class _Delivery:
    """Passes a response on, and holds back the message that would make it whole."""

    def __init__(self, passage: Passage, send: Send) -> None:
        self._passage, self._send = passage, send
        self._has_started = self._is_whole = False
        self._held: list[Message] = []
        self._turn = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        # With these extensions, a file's bytes would not come by.
        for name in "http.response.pathsend", "http.response.zerocopysend":
            scope.get("extensions", {}).pop(name, None)
        if spender := self._passage.spender:
            spender.start()
        try:
            with self._passage.watching():
                await app(scope, receive, self._copy)
        except Exception as error:
            if self._has_started:
                # If nothing was spent, a commit in the teardown may have failed.
                self._is_whole &= bool(spender and spender.is_spent)
            elif spender and (spender.is_spent or spender.may_be_spent):
                await self._copy_server_error(scope, receive, error)
            await self._end()
            raise
        except BaseException:
            if spender:
                await self._run(spender.abandon())
            raise
        else:
            await self._end()
        finally:
            if self._timer:
                self._timer.cancel()

    async def _copy(self, message: Message) -> None:
        passage = self._passage
        if not (passage.spender and passage.is_open):
            return await self._flush(message)
        self._note(message)
        if not self._is_whole:
            return await self._send(message)
        self._held.append(message)
        if passage.spender.is_spent:
            await self._end()
        elif self._timer is None:
            self._timer = asyncio.create_task(self._flush_later())

    def _note(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._has_started = True
            self._is_whole = self._passage.start_copy(message["status"], headers_of(message))
        elif message["type"] == "http.response.body":
            is_last = self._passage.copy(message.get("body", b""))
            self._is_whole |= is_last or not message.get("more_body")

    async def _copy_server_error(self, scope: Scope, receive: Receive, error: Exception) -> None:
        """Starlette makes its 500 outside every middleware, so this has it made once more."""

        async def fail(*_: object) -> None:
            raise error

        async def note(message: Message) -> None:
            self._note(message)

        handlers = getattr(scope.get("app"), "exception_handlers", {})
        with suppress(Exception):
            outside = ServerErrorMiddleware(fail, handlers.get(Exception) or handlers.get(500))
            await outside(scope, receive, note)

    async def _end(self) -> None:
        if self._passage.is_open:
            await self._run(self._passage.end(self._is_whole))
        await self._flush()

    async def _run(self, coroutine: Any) -> None:
        with anyio.CancelScope(shield=True):
            await run(coroutine, self._passage.db.is_async)

    async def _flush_later(self) -> None:
        await asyncio.sleep(_TEARDOWN_SECONDS)
        with suppress(OSError):  # The client has left.
            await self._flush()

    async def _flush(self, *more: Message) -> None:
        self._held += more
        async with self._turn:
            while self._held:
                await self._send(self._held.pop(0))
