"""The options of a lease."""

import re
from dataclasses import dataclass
from datetime import timedelta

from .._sql.calls import require_durations
from .._sql.errors import InvalidInput

DEFAULT_RENEW_FOR = timedelta(minutes=10)


def require_text(**texts: object) -> None:
    for name, value in texts.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
        # Each driver refuses these in its own way.
        if re.search(r"[\0\ud800-\udfff]", value):
            raise InvalidInput(f"{name} must not contain NUL or half of a surrogate pair.")


@dataclass(frozen=True)
class Terms:
    lease: timedelta
    kind: str | None = None
    renew_for: timedelta | None = None

    def __post_init__(self) -> None:
        if self.lease is None:
            raise TypeError("lease must be a datetime.timedelta, not None.")
        require_durations(lease=self.lease, renew_for=self.renew_for)
        if self.lease <= timedelta(0):
            raise InvalidInput("lease must be positive.")
        if self.renew_for is not None and self.renew_for < timedelta(0):
            raise InvalidInput("renew_for must not be negative.")
        if self.kind is not None:
            require_text(kind=self.kind)
            if not self.kind:
                raise InvalidInput("kind must not be empty.")
