"""Between Django's responses and stored ones."""

from collections.abc import AsyncIterable
from http.cookies import Morsel
from typing import Any

from asgiref.sync import async_to_sync
from django.http import HttpResponse, HttpResponseBase

from .._http.answer import Answer, buffer_chunk


def to_answer(response: HttpResponseBase) -> Answer:
    """Render or buffer the response, which stays fit to be sent."""
    if not isinstance(response, HttpResponseBase):
        raise TypeError(f"The view returned {type(response).__name__} instead of an HttpResponse.")
    if hasattr(response, "render"):
        response.render()
    body = _buffer(response) if response.streaming else response.content
    answer = Answer.of(response.status_code, headers_of(response), body)
    if response.streaming:
        response.streaming_content = [answer.body]
    else:
        response.content = answer.body
    return answer


def headers_of(response: HttpResponseBase) -> list[tuple[str, str]]:
    cookies = [("set-cookie", cookie.OutputString()) for cookie in response.cookies.values()]
    return [*response.items(), *cookies]


def _buffer(response: HttpResponseBase) -> bytes:
    body = bytearray()

    async def collect(chunks: AsyncIterable[bytes]) -> None:
        async for chunk in chunks:
            buffer_chunk(body, chunk)

    if response.is_async:
        async_to_sync(collect)(response.streaming_content)
    else:
        for chunk in response.streaming_content:
            buffer_chunk(body, chunk)
    return bytes(body)


class _StoredCookie(Morsel[str]):
    """Is sent as it was stored, even with an attribute that Python does not know."""

    def __init__(self, header: str) -> None:
        super().__init__()
        self._header = header
        self._key, _, self._value = header.partition(";")[0].partition("=")
        self._coded_value = self._value

    def OutputString(self, attrs: Any = None) -> str:
        return self._header


def to_response(answer: Answer) -> HttpResponse:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]
    for name, value in answer.headers_to_send():
        if name == "set-cookie":
            cookie = _StoredCookie(value)
            # One name can be set for several paths.
            response.cookies[value if cookie.key in response.cookies else cookie.key] = cookie
        else:
            response[name] = f"{response[name]}, {value}" if name in response else value
    return response
