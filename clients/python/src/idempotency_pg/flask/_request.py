"""Reading a request of Flask's."""

from collections.abc import Callable
from io import BytesIO
from urllib.parse import urlencode

from .._http.body import check_size, read_stream
from .._http.incoming import Incoming
from .._http.request import MULTIPART, StoredRequest, Target, read_request, sent_path
from .._options import takes_one
from .._sql.errors import IdempotencyError


class FlaskIncoming(Incoming):
    async def ask(self, function: Callable[..., object]) -> object:
        return function(self.request) if takes_one(function) else function()

    def target(self) -> Target:
        request = self.request
        path = sent_path(request.environ, request.root_path + request.path)
        return Target(request.method, path, request.query_string)

    def _length(self) -> int | None:
        length: int | None = self.request.content_length
        return length

    async def _read(self, coding: str, length: int | None) -> StoredRequest:
        request, limit = self.request, self.options["max_body"]
        check_size(length or 0, limit, coding)
        sent = read_stream(request.stream, coding, limit)
        # An earlier hook may have emptied the stream. Flask then has the bytes, or the parsed form.
        body = sent or request.get_data()
        if not body and (request.form or request.files):
            fields, files = list(request.form.items(multi=True)), request.files.items(multi=True)
            if request.mimetype != MULTIPART:
                return read_request(self.target(), request.mimetype, urlencode(fields).encode())[0]
            return self._compare_parsed(fields, [(n, f.filename, f.mimetype, f) for n, f in files])
        if length is not None and len(body) != length:
            raise IdempotencyError(
                "The request's body was consumed before the guard could compare it. Call"
                " request.get_data() first, in whatever consumes it."
            )
        stored, body = self._compare(body, coding, limit)
        if sent:
            request.stream, request.content_length = BytesIO(body), len(body)
        return stored
