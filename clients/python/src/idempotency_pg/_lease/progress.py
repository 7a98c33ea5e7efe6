"""What a lease stores in its checkpoint. The Node.js package reads and writes the same.

A checkpoint is either the application's own value, or an envelope: an object with the member
"idempotency-pg". Steps' results and a job's request are JSON text inside strings, because jsonb
would refuse a NUL, reorder members and respell numbers.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from .._options import require_text
from .._sql.calls import Claim
from .._sql.errors import InvalidInput

MARK = {"idempotency-pg": 1}


def to_json(value: object) -> str | None:
    return None if value is None else json.dumps(value, allow_nan=False)


def from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def as_stored(value: object) -> Any:
    """The first attempt gets what a retry would: a list for a tuple, for one."""
    return from_json(to_json(value))


def step_key(claim: Claim, name: str) -> str:
    """The key to pass on. It must never change, or a retry after an upgrade would pay again."""
    require_text(name=name)
    if not name:
        raise InvalidInput("A step's name must not be empty.")
    text = json.dumps([claim.scope, claim.key, name], ensure_ascii=False, separators=(",", ":"))
    octets = bytearray(hashlib.sha256(text.encode()).digest()[:16])
    octets[6] = octets[6] & 0x0F | 0x80
    octets[8] = octets[8] & 0x3F | 0x80
    return str(UUID(bytes=bytes(octets)))


def _is_envelope(value: object) -> bool:
    return isinstance(value, dict) and MARK.items() <= value.items()


@dataclass(frozen=True)
class Progress:
    checkpoint: str | None = None
    steps: dict[str, str] = field(default_factory=dict)
    work: dict[str, Any] = field(default_factory=dict)
    """The kind, the request, and any member that a later release has added."""

    @staticmethod
    def read(text: str | None) -> "Progress":
        stored = from_json(text)
        if not _is_envelope(stored):
            return Progress(text)
        return Progress(to_json(stored.pop("checkpoint", None)), stored.pop("steps"), stored)

    def to_store(self) -> str:
        own = from_json(self.checkpoint)
        if self.checkpoint and not (self.steps or self.work or _is_envelope(own)):
            return self.checkpoint
        members = {} if own is None else {"checkpoint": own}
        return json.dumps({**self.work, **MARK, "steps": self.steps, **members})
