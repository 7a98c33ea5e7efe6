"""Reading a request of Starlette's."""

import inspect
from collections import deque
from collections.abc import Callable
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope

from .._http.body import check_size
from .._http.incoming import Incoming
from .._http.problem import refusal
from .._http.request import StoredRequest, Target
from .._options import Options
from ._threads import in_thread


class StarletteIncoming(Incoming):
    """It remembers each answer, so that a view's thread can ask again without the event loop."""

    def __init__(self, request: Request, options: Options, for_view: bool = True) -> None:
        super().__init__(request, options, for_view)
        self._answers: dict[int, object] = {}

    def header(self, name: str) -> str | None:
        return ",".join(values) if (values := self.request.headers.getlist(name)) else None

    async def ask(self, function: Callable[..., object]) -> object:
        """A function that is not async gets a thread, as in FastAPI."""
        if id(function) not in self._answers:
            request, is_async = self._reader(), inspect.iscoroutinefunction(function)
            result = function(request) if is_async else await in_thread(function, request)
            self._answers[id(function)] = await result if inspect.isawaitable(result) else result
        return self._answers[id(function)]

    def target(self) -> Target:
        scope = self.request.scope
        path = scope.get("raw_path") or quote(scope["path"]).encode()
        return Target(scope["method"], path.partition(b"?")[0], scope["query_string"])

    def _reader(self) -> Request:
        request: Request = self.request
        return request

    async def _read(self, coding: str, length: int | None) -> StoredRequest:
        request, sent = self._reader(), bytearray()
        try:
            async for chunk in request.stream():
                sent += chunk
                check_size(len(sent), self.options["max_body"], coding)
        except ClientDisconnect:
            raise refusal("body-invalid", "The client left before it had sent the body.") from None
        # Starlette has no public way to replace a body. FastAPI's manual does it like this.
        stored, request._body = self._compare(bytes(sent), coding, self.options["max_body"])
        return stored


class Replaying(StarletteIncoming):
    """For the middleware. Each reader gets the whole body, and the application does last."""

    def __init__(self, scope: Scope, receive: Receive, options: Options) -> None:
        super().__init__(Request(scope), options, for_view=False)
        self._receive, self._kept = receive, deque[Message]()

    async def receive(self) -> Message:
        return self._kept.popleft() if self._kept else await self._receive()

    def _reader(self) -> Request:
        unread = deque(self._kept)

        async def keep() -> Message:
            if not unread:
                self._kept.append(message := await self._receive())
                return message
            return unread.popleft()

        return Request(self.request.scope, keep)
