"""Reading a request of Starlette's."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import starlette
from fastapi import Request
from starlette.requests import ClientDisconnect

from .._http.body import check_sent_size, decompress
from .._http.options import Options
from .._http.problem import refusal
from .._http.request import StoredRequest, Target, read_request
from ._threads import in_thread


async def ask(function: Callable[[Request], object] | None, request: Request) -> object:
    """Call a function among the options. One that is not async gets a thread, as in FastAPI."""
    if function is None:
        return None
    is_async = inspect.iscoroutinefunction(function)
    result = function(request) if is_async else await in_thread(function, request)
    return await result if inspect.isawaitable(result) else result


async def read_stored(request: Request, options: Options) -> StoredRequest | None:
    """Leaves the body for FastAPI to read, decompressed and with JSON in UTF-8."""
    coding, max_body = request.headers.get("content-encoding", ""), options.max_body
    if not (options.may_have_key(request.headers.getlist(options.header)) or coding):
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > max_body:
            return None  # Nothing will be compared, so the guard's limit does not apply.
    sent = bytearray()
    try:
        async for chunk in request.stream():
            sent += chunk
            check_sent_size(len(sent), coding, max_body)
    except ClientDisconnect:
        raise refusal("body-invalid", "The client left before it had sent the body.") from None

    path = request.scope.get("raw_path") or quote(request.scope["path"]).encode()
    target = Target(request.method, path.partition(b"?")[0], request.scope["query_string"])
    content_type = request.headers.get("content-type", "")
    body = decompress(bytes(sent), coding, max_body)
    # Starlette has no public way to replace a body. FastAPI's manual does it like this.
    stored, plain = read_request(target, content_type, body)
    request._body = plain
    return stored


def _check_private_members() -> None:
    request = Request({"type": "http"})
    request._body = b"replaced"
    with suppress(RuntimeError):
        try:
            request.body().send(None)
        except StopIteration as stop:
            if stop.value == request._body:
                return
    raise ImportError(f"This idempotency-pg does not work with Starlette {starlette.__version__}.")


_check_private_members()
