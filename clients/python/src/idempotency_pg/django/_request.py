"""Reading a request of Django's or of Django REST framework's."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, RawPostDataException

from .._http.body import check_sent_size, decompress
from .._http.multipart import Part
from .._http.options import Options
from .._http.problem import Problem, refusal
from .._http.request import StoredRequest, Target, is_json, read_parsed_request, read_request
from .._http.wsgi import read_stream, sent_path
from .._sql.errors import IdempotencyError


def unwrap(request: Any) -> Any:
    """Django REST framework's request holds Django's."""
    return request if isinstance(request, HttpRequest) else getattr(request, "_request", None)


def key_header(request: Any, options: Options) -> list[str]:
    value = request.META.get("HTTP_" + options.header.upper().replace("-", "_"))
    return [] if value is None else [value]


def read_scope(request: Any, get_scope: Callable[[Any], object]) -> object:
    scope = get_scope(request)
    # An anonymous user's name is empty. Only such a scope is worth the query for the user.
    is_anonymous = scope == "" and getattr(getattr(request, "user", None), "is_anonymous", False)
    return "AnonymousUser" if is_anonymous else scope


def read_stored(outer: Any, options: Options, for_view: bool = True) -> StoredRequest | None:
    """Leaves the body to be read again. `for_view` also decompresses it, and makes JSON UTF-8."""
    request, max_body = unwrap(outer), options.max_body
    coding = request.META.get("HTTP_CONTENT_ENCODING", "")
    if not options.may_have_key(key_header(request, options)):
        # Nothing is compared, so only Django's limits apply, and it can stream a large upload.
        length = int(request.META.get("CONTENT_LENGTH") or 0)
        is_unmeasured = not length and "wsgi.input" not in request.META
        if not coding and (length > max_body or is_unmeasured):
            return None
        max_body = max(max_body, settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0)
    try:
        body = decompress(_read_body(request, coding, max_body, for_view), coding, max_body)
    except RequestDataTooBig as error:
        raise refusal("body-too-large", "The body is too large.") from error
    except RawPostDataException:
        return _read_parsed(outer)

    stored, body = read_request(_target(request), request.META.get("CONTENT_TYPE", ""), body)
    if not for_view:
        return stored
    if body != getattr(request, "_body", None):
        # Django has no public way to replace a body.
        request._body, request._stream = body, BytesIO(body)
        request.META["CONTENT_LENGTH"] = str(len(body))
        for parsed in "_post", "_files":
            vars(request).pop(parsed, None)
    if request.encoding and is_json(request.content_type):
        request.encoding = "utf-8"
    return stored


def _read_body(request: HttpRequest, coding: str, max_body: int, for_view: bool) -> bytes:
    meta, length = request.META, request.META.get("CONTENT_LENGTH")
    check_sent_size(int(length or 0), coding, max_body)
    is_chunked = not length and "HTTP_TRANSFER_ENCODING" in meta and "wsgi.input" in meta
    if is_chunked and not getattr(request, "_body", None):
        # Django takes a chunked body for empty here, so all of them would count as the same.
        if not meta.get("wsgi.input_terminated"):
            raise Problem(411, "Send the body with a Content-Length header.")
        body = read_stream(meta["wsgi.input"], coding, max_body)
        meta["wsgi.input"] = BytesIO(body)
        return body
    if request._read_started or (length and for_view):
        return bytes(request.body)
    # For the middleware, `request.body` would refuse an upload that Django's own parser accepts.
    body = read_stream(request, coding, max_body)
    request._stream, request._read_started = BytesIO(body), False
    return body


def _read_parsed(outer: Any) -> StoredRequest:
    """Compare what the view will see, since the body's bytes are gone.

    The CSRF check parses the body before the view, and so may a permission class.
    """
    request = unwrap(outer)
    target, media_type = _target(request), request.content_type.lower()
    if media_type == "multipart/form-data" and (parts := _parts(request)):
        return read_parsed_request(target, parts)
    # Until Django REST framework has parsed the body, this attribute is the class Empty.
    if outer is not request and not isinstance(outer._data, type):
        if is_json(media_type):
            return read_request(target, media_type, json.dumps(outer.data, default=str).encode())[0]
        if media_type == "application/x-www-form-urlencoded":
            return read_request(target, media_type, outer.data.urlencode().encode())[0]
    raise IdempotencyError(
        "The request's body was consumed before the guard could compare it. Read request.body"
        " first, in whatever consumes it."
    )


def _parts(request: HttpRequest) -> list[Part]:
    parts = [
        Part(name, None, "", value.encode())
        for name, values in request.POST.lists()
        for value in values
    ]
    for name, files in request.FILES.lists():
        for file in files:
            file.seek(0)
            parts.append(Part(name, file.name, file.content_type or "", file.read()))
            file.seek(0)
    return parts


def _target(request: HttpRequest) -> Target:
    scope = getattr(request, "scope", None) or {}
    raw_path = (scope.get("raw_path") or b"").partition(b"?")[0]
    path = raw_path or sent_path(request.META, request.path)
    query = request.META.get("QUERY_STRING", "").encode("utf-8" if scope else "latin-1")
    return Target(request.method, path, query)
