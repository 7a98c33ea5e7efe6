"""Reading a request of Django's or of Django REST framework's."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, RawPostDataException

from .._http.body import check_size, read_stream
from .._http.incoming import Incoming
from .._http.problem import Problem, refusal
from .._http.request import FORM, MULTIPART, StoredRequest, Target, is_json, read_request, sent_path
from .._sql.errors import IdempotencyError


def unwrap(request: Any) -> Any:
    """Django REST framework's request holds Django's."""
    return request if isinstance(request, HttpRequest) else getattr(request, "_request", None)


def read_scope(get_scope: Callable[[Any], object], request: Any) -> object:
    scope = get_scope(request)
    # An anonymous user's name is empty. Only such a scope is worth the query for the user.
    is_anonymous = scope == "" and getattr(getattr(request, "user", None), "is_anonymous", False)
    return "AnonymousUser" if is_anonymous else scope


class DjangoIncoming(Incoming):
    def header(self, name: str) -> str | None:
        name = name.upper().replace("-", "_")
        is_bare = name in ("CONTENT_TYPE", "CONTENT_LENGTH")
        value: str | None = self.request.META.get(name if is_bare else f"HTTP_{name}")
        return value

    def target(self) -> Target:
        request = unwrap(self.request)
        scope = getattr(request, "scope", None) or {}
        raw_path = (scope.get("raw_path") or b"").partition(b"?")[0]
        query = request.META.get("QUERY_STRING", "").encode("utf-8" if scope else "latin-1")
        return Target(request.method, raw_path or sent_path(request.META, request.path), query)

    def _length(self) -> int | None:
        return super()._length() or (0 if "wsgi.input" in self.request.META else None)

    async def _read(self, coding: str, length: int | None) -> StoredRequest:
        request, limit = unwrap(self.request), self.options["max_body"]
        if not self.may_have_key:
            limit = max(limit, settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0)
        check_size(length or 0, limit, coding)
        try:
            stored, body = self._compare(self._sent(request, coding, limit), coding, limit)
        except RequestDataTooBig as error:
            raise refusal("body-too-large", "The body is too large.") from error
        except RawPostDataException:
            return self._read_parsed(request)
        if self.for_view and body != getattr(request, "_body", None):
            # Django has no public way to replace a body.
            request._body, request._stream = body, BytesIO(body)
            request.META["CONTENT_LENGTH"] = str(len(body))
            for parsed in "_post", "_files":
                vars(request).pop(parsed, None)
        if self.for_view and request.encoding and is_json(request.content_type):
            request.encoding = "utf-8"
        return stored

    def _sent(self, request: HttpRequest, coding: str, limit: int) -> bytes:
        meta, length = request.META, request.META.get("CONTENT_LENGTH")
        is_chunked = not length and "HTTP_TRANSFER_ENCODING" in meta and "wsgi.input" in meta
        if is_chunked and not getattr(request, "_body", None):
            # Django takes a chunked body for empty here, so all of them would count as the same.
            if not meta.get("wsgi.input_terminated"):
                raise Problem(411, "Send the body with a Content-Length header.")
            meta["wsgi.input"] = BytesIO(body := read_stream(meta["wsgi.input"], coding, limit))
            return body
        if request._read_started or (length and self.for_view):
            return bytes(request.body)
        # For the middleware, `request.body` would refuse an upload that Django's parser accepts.
        body = read_stream(request, coding, limit)
        request._stream, request._read_started = BytesIO(body), False
        return body

    def _read_parsed(self, request: HttpRequest) -> StoredRequest:
        """The CSRF check parses the body before the view, and so may a permission class."""
        outer, media_type = self.request, request.content_type.lower()
        if media_type == MULTIPART and (request.POST or request.FILES):
            fields = [(name, value) for name, values in request.POST.lists() for value in values]
            files = [(name, file) for name, values in request.FILES.lists() for file in values]
            return self._compare_parsed(fields, [(n, f.name, f.content_type, f) for n, f in files])
        # Until Django REST framework has parsed the body, this attribute is the class Empty.
        is_parsed = outer is not request and not isinstance(outer._data, type)
        if is_parsed and (is_json(media_type) or media_type == FORM):
            data = outer.data
            text = data.urlencode() if media_type == FORM else json.dumps(data, default=str)
            return read_request(self.target(), media_type, text.encode())[0]
        raise IdempotencyError(
            "The request's body was consumed before the guard could compare it. Read request.body"
            " first, in whatever consumes it."
        )
