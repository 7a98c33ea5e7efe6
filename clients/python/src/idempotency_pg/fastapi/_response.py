"""Starlette's responses, and the answers that are stored."""

import inspect

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import Message

from .._http.answer import Answer, buffer_chunk
from .._sql.errors import IdempotencyError


async def to_answer(response: Response, request: Request) -> Answer:
    """Have the response send itself to a buffer, which works for a stream and a file too."""
    start: Message = {}
    body = bytearray()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
        elif message["type"] == "http.response.body":
            buffer_chunk(body, message.get("body", b""))

    async def receive() -> Message:
        raise IdempotencyError("A guarded view's response cannot read from the client.")

    # From version 2.4 on, a stream does not listen for a disconnect, which would cut it short.
    scope = {**request.scope, "asgi": {"spec_version": "2.4"}, "extensions": {}}
    await response(scope, receive, send)
    return Answer.of(start["status"], headers_of(start), bytes(body))


def as_answer(response: object) -> Answer:
    if not (isinstance(response, Response) and hasattr(response, "body")):
        raise TypeError(
            "lease.finish() and complete_abandoned() need a whole response, such as a JSONResponse."
            " A view may instead return any value without calling finish()."
        )
    headers = headers_of({"headers": response.raw_headers})
    return Answer.of(response.status_code, headers, bytes(response.body))


def headers_of(start: Message) -> list[tuple[str, str]]:
    pairs = start.get("headers", ())
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]


def to_response(answer: Answer) -> Response:
    response = Response(answer.body, answer.status)
    response.raw_headers += [
        (name.encode("latin-1"), value.encode("latin-1"))
        for name, value in answer.headers_to_send()
    ]
    return response


async def handle_exception(request: Request, error: Exception) -> Response | None:
    """Return what the application's handler makes of an exception that may stand for a response."""
    handlers = getattr(request.scope.get("app"), "exception_handlers", {})
    kinds: list[object] = [kind for kind in type(error).__mro__ if kind is not Exception]
    if isinstance(error, HTTPException):
        kinds = [error.status_code, *kinds] if error.status_code != 500 else kinds
    handler = next((handlers[kind] for kind in kinds if kind in handlers), None)
    if handler is None:
        return None
    # Calling an async function in a thread only makes its coroutine.
    response = await run_in_threadpool(handler, request, error)
    result: Response | None = await response if inspect.isawaitable(response) else response
    return result
