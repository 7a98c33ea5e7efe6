"""A response, as it is stored."""

import json
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from email.utils import formatdate
from functools import lru_cache

from .._sql.calls import Call, Claim, finish
from .._sql.errors import IdempotencyError

# The default of idempotency.max_response_size. A stream might never end, so it needs a bound here.
MAX_STREAM = 16 * 1024 * 1024

_OF_ONE_TRANSMISSION = {"connection", "content-length", "keep-alive", "transfer-encoding"}
_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


@dataclass(frozen=True)
class Answer:
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    @staticmethod
    def of(status: int, headers: Iterable[Iterable[str]], body: bytes) -> "Answer":
        pairs = ((name.lower(), value.strip(" \t")) for name, value in headers)
        kept = [pair for pair in pairs if pair[0] not in _OF_ONE_TRANSMISSION]
        return Answer(status, kept, b"" if status in (204, 304) else body)

    @staticmethod
    def replay(claim: Claim) -> "Answer":
        # idem_redact may have put any JSON, or none, in place of the headers.
        stored = json.loads(claim.response or "null")
        headers = [pair for pair in stored if _is_pair(pair)] if isinstance(stored, list) else []
        headers.append(["idempotent-replayed", "true"])
        return Answer.of(claim.response_status or 200, headers, bytes(claim.response_body or b""))

    def is_final(self, option: Callable[["Answer"], object] | None) -> bool:
        """Storing a "try again" would make it the answer to every retry."""
        is_busy = self.status in (408, 429) or (self.status == 409 and self._has("retry-after"))
        return self.status < 500 and not is_busy and (option is None or bool(option(self)))

    def headers_to_send(self) -> list[tuple[str, str]]:
        # Python's servers write a Date of their own, and some would send both.
        return [pair for pair in self.headers if pair[0] != "date"]

    def finish(self, claim: Claim) -> Call:
        date = [] if self._has("date") else [("date", _date(int(time.time())))]
        return finish(claim, json.dumps(self.headers + date), self.status, self.body)

    def require_sendable(self) -> None:
        """Work must not commit with an answer that would fail on every retry."""
        if self.status < 200:
            raise IdempotencyError(f"The view answered with the interim status {self.status}.")
        for name, value in self.headers:
            if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
                raise IdempotencyError(f"The header {name!r} has a character that HTTP forbids.")

    def _has(self, name: str) -> bool:
        return any(pair[0] == name for pair in self.headers)


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and [type(item) for item in value] == [str, str]


def buffer_chunk(body: bytearray, chunk: bytes) -> None:
    """Collect a streaming response, which has to be stored before it is sent."""
    body += chunk
    if len(body) > MAX_STREAM:
        raise IdempotencyError(
            f"A guarded view streamed more than the {MAX_STREAM:,} bytes that can be stored."
            " Answer with a link to the download instead."
        )
