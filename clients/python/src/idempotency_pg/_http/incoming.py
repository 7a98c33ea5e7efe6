"""A request, as its framework's folder presents it to a runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from .._options import Options
from .body import decompress
from .multipart import Part
from .request import StoredRequest, Target, matches, read_parsed_request, read_request

SAFE_METHODS = "GET", "HEAD", "OPTIONS"


class Incoming(ABC):
    def __init__(self, request: Any, options: Options, for_view: bool = True) -> None:
        """With `for_view`, the view gets the body decompressed, and JSON in UTF-8."""
        self.request, self.options, self.for_view = request, options, for_view
        has_header = self.header(options["header"]) is not None
        self.may_have_key = has_header or options["required"] or bool(options["key"])
        self._stored: list[StoredRequest | None] = []

    def header(self, name: str) -> str | None:
        """Repeats are joined by commas."""
        value: str | None = self.request.headers.get(name)
        return value

    async def ask(self, function: Callable[..., object]) -> object:
        """Call a function among the options."""
        return function(self.request)

    @abstractmethod
    def target(self) -> Target: ...

    @property
    def may_be_guarded(self) -> bool:
        return self.may_have_key and self.request.method not in SAFE_METHODS

    async def is_for_middleware(self) -> bool:
        if not self.may_be_guarded:
            return False
        if callable(skip := self.options["skip"]):
            return not await self.ask(skip)
        return not (skip and matches(unquote(self.target().path), skip))

    async def stored(self) -> StoredRequest | None:
        """Read the body once. Without a key it may stay unread, and then no limit applies."""
        if not self._stored:
            coding, length = self.header("content-encoding") or "", self._length()
            is_short = length is not None and length <= self.options["max_body"]
            is_read = self.may_have_key or coding or is_short
            self._stored.append(await self._read(coding, length) if is_read else None)
        return self._stored[0]

    @abstractmethod
    async def _read(self, coding: str, length: int | None) -> StoredRequest:
        """Leaves the body to be read again."""

    def _length(self) -> int | None:
        length = self.header("content-length") or ""
        return int(length) if length.isdecimal() else None

    def _compare(self, sent: bytes, coding: str, limit: int) -> tuple[StoredRequest, bytes]:
        """Also returns the body for the application."""
        body = decompress(sent, coding, limit)
        stored, plain = read_request(self.target(), self.header("content-type") or "", body)
        return stored, plain if self.for_view else sent

    def _compare_parsed(self, fields: list[tuple[str, str]], files: list[Any]) -> StoredRequest:
        """For a multipart body whose bytes are gone. A file is its names, its type and a stream."""
        parts = [Part(name, None, "", value.encode()) for name, value in fields]
        for name, file_name, content_type, stream in files:
            position = stream.tell()
            stream.seek(0)
            parts.append(Part(name, file_name, content_type or "", stream.read()))
            stream.seek(position)
        return read_parsed_request(self.target(), parts)
