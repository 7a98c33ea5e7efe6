"""The options of a lease."""

import re
from dataclasses import dataclass
from datetime import timedelta

from .._sql.calls import require_durations
from .._sql.errors import InvalidInput

DEFAULT_RENEW_FOR = timedelta(minutes=10)
DEFAULT_PROVIDER_TTL = timedelta(days=60)


def require_text(**texts: object) -> None:
    for name, value in texts.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
        # Each driver refuses these in its own way.
        if re.search(r"[\0\ud800-\udfff]", value):
            raise InvalidInput(f"{name} must not contain NUL or half of a surrogate pair.")


def require_name(name: str) -> None:
    require_text(name=name)
    if not name:
        raise InvalidInput("A step's name must not be empty.")


@dataclass(frozen=True)
class LeaseSettings:
    lease: timedelta
    kind: str | None = None
    renew_for: timedelta | None = None
    provider_ttl: timedelta = DEFAULT_PROVIDER_TTL

    def __post_init__(self) -> None:
        require_durations(renew_for=self.renew_for)
        for name, duration in ("lease", self.lease), ("provider_ttl", self.provider_ttl):
            if not isinstance(duration, timedelta):
                raise TypeError(f"{name} must be a datetime.timedelta, not {duration!r}.")
            if duration <= timedelta(0):
                raise InvalidInput(f"{name} must be positive.")
        if self.renew_for is not None and self.renew_for < timedelta(0):
            raise InvalidInput("renew_for must not be negative.")
        if self.kind is not None:
            require_text(kind=self.kind)
            if not self.kind:
                raise InvalidInput("kind must not be empty.")
