"""Reading a request of Flask's."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from urllib.parse import urlencode

import flask
from flask import Request

from .._http.body import check_sent_size, decompress
from .._http.multipart import Part
from .._http.options import Options
from .._http.request import StoredRequest, Target, read_parsed_request, read_request
from .._http.wsgi import read_stream, sent_path
from .._sql.errors import IdempotencyError


def ask(function: Callable[..., object]) -> object:
    """Call a function among the options, which takes the request or nothing."""
    return function(flask.request) if _takes_request(function) else function()


@lru_cache(maxsize=1024)
def _takes_request(function: Callable[..., object]) -> bool:
    return bool(inspect.signature(function).parameters)


def read_stored(request: Request, options: Options, for_view: bool = True) -> StoredRequest | None:
    """Leaves the body to be read again. `for_view` also decompresses it, and makes JSON UTF-8."""
    has_key = options.may_have_key(request.headers.getlist(options.header))
    coding, max_body = request.headers.get("Content-Encoding", ""), options.max_body
    length = request.content_length
    if not (has_key or coding) and (length is None or length > max_body):
        return None  # Nothing will be compared, so the guard's limit does not apply.

    check_sent_size(length or 0, coding, max_body)
    sent = read_stream(request.stream, coding, max_body)
    # An earlier hook may have emptied the stream. Flask then has the bytes, or the parsed form.
    body = sent or request.get_data()
    if not body and (request.form or request.files):
        return _read_parsed(request)
    if length is not None and len(body) != length:
        raise IdempotencyError(
            "The request's body was consumed before the guard could compare it. Call"
            " request.get_data() first, in whatever consumes it."
        )

    body = decompress(body, coding, max_body)
    stored, body = read_request(_target(request), request.content_type or "", body)
    if sent:
        body = body if for_view else sent
        request.stream, request.content_length = BytesIO(body), len(body)
    return stored


def _read_parsed(request: Request) -> StoredRequest:
    """Compare what the view will see, since the bytes are gone, as after a CSRF check."""
    fields = list(request.form.items(multi=True))
    if request.mimetype != "multipart/form-data":
        return read_request(_target(request), request.mimetype, urlencode(fields).encode())[0]
    parts = [Part(name, None, "", value.encode()) for name, value in fields]
    for name, file in request.files.items(multi=True):
        position = file.stream.tell()
        file.stream.seek(0)
        parts.append(Part(name, file.filename, file.mimetype, file.stream.read()))
        file.stream.seek(position)
    return read_parsed_request(_target(request), parts)


def _target(request: Request) -> Target:
    path = sent_path(request.environ, request.root_path + request.path)
    return Target(request.method, path, request.query_string)
