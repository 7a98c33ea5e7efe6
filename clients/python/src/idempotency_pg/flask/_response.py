"""Flask's responses, and the answers that are stored."""

from functools import cache
from typing import Any

from flask import Response, current_app, request
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import Headers

from .._http.answer import Answer, buffer_chunk


def to_answer(response: Response) -> Answer:
    """A stream is collected, and the response then has those bytes as its body."""
    body = bytearray()
    try:
        for chunk in response.iter_encoded():
            buffer_chunk(body, chunk)
    finally:
        if close := getattr(response.response, "close", None):
            close()
    if not response.is_sequence:
        response.direct_passthrough = False
        response.set_data(bytes(body))
    return Answer.of(response.status_code, response.get_wsgi_headers(request.environ), bytes(body))


def as_answer(value: ResponseReturnValue) -> Answer:
    """Needs no request, since complete_abandoned has only the application's context."""
    response = current_app.make_response(value)
    return Answer.of(response.status_code, response.headers, response.get_data())


def to_response(answer: Answer) -> Response:
    response_class: Any = current_app.response_class
    response = _exact(response_class)(answer.body, answer.status)
    del response.headers["Content-Type"]
    response.headers.extend(answer.headers_to_send())
    return response


@cache
def _exact(base: type[Response]) -> type[Response]:
    """Werkzeug would encode an address that another service has sent and stored as it is."""

    def get_wsgi_headers(response: Response, environ: dict[str, Any]) -> Headers:
        headers = base.get_wsgi_headers(response, environ)
        for name in "location", "content-location":
            if name in headers:
                headers[name] = response.headers[name]
        return headers

    return type(base.__name__, (base,), {"get_wsgi_headers": get_wsgi_headers})
