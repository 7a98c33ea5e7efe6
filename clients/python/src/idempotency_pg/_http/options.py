"""The options of a guarded view."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

from .._lease.terms import Terms
from .._sql.calls import require_durations

DEFAULT_HEADER = "Idempotency-Key"
DEFAULT_MAX_BODY = 102_400

Isolation = Literal["read committed", "repeatable read", "serializable"]
OtherConnections = Literal["warn", "refuse", "allow"]
Outcome = Literal["new", "replay", "in_progress", "reused", "rolled_back"]

logger = logging.getLogger("idempotency_pg")


@dataclass(frozen=True)
class Options:
    ttl: timedelta | None
    wait: timedelta | None
    required: bool
    header: str
    max_body: int
    isolation: Isolation | None = None
    on_outcome: Callable[[Outcome], object] | None = None
    other_connections: OtherConnections = "warn"
    lease: timedelta | None = None
    documentation_url: str | None = None
    kind: str | None = None
    renew_for: timedelta | None = None

    def __post_init__(self) -> None:
        require_durations(ttl=self.ttl, wait=self.wait, lease=self.lease)
        for name, duration in ("ttl", self.ttl), ("lease", self.lease):
            if duration is not None and duration <= timedelta(0):
                raise ValueError(f"{name} must be positive.")
        if self.wait is not None and self.wait < timedelta(0):
            raise ValueError("wait must not be negative.")
        if self.terms is None and (self.kind, self.renew_for) != (None, None):
            raise ValueError("kind and renew_for need the option lease.")
        if not isinstance(self.max_body, int) or self.max_body < 0:
            raise ValueError(f"max_body must be a number of bytes, not {self.max_body!r}.")
        if self.isolation is not None:
            _require_one_of("isolation", self.isolation, get_args(Isolation))
        _require_one_of("other_connections", self.other_connections, get_args(OtherConnections))
        if self.on_outcome is not None and not callable(self.on_outcome):
            raise TypeError(f"on_outcome must be a function, not {self.on_outcome!r}.")
        url = self.documentation_url
        if url is not None and not re.fullmatch(r"[!-;=?-~]+", url):
            raise ValueError(f"documentation_url must be a percent-encoded URL, not {url!r}.")

    @property
    def terms(self) -> Terms | None:
        return None if self.lease is None else Terms(self.lease, self.kind, self.renew_for)

    @property
    def isolation_statement(self) -> str | None:
        """What each of the guard's transactions has to begin with."""
        level = self.isolation
        return f"SET TRANSACTION ISOLATION LEVEL {level.upper()}" if level else None

    def allows_isolation(self, current: str) -> bool:
        """Whether a transaction that has already begun, at the level `current`, will do."""
        levels = (None, "read uncommitted", *get_args(Isolation))
        return levels.index(current.lower()) >= levels.index(self.isolation)

    def report(self, outcome: Outcome) -> None:
        if self.on_outcome:
            try:
                self.on_outcome(outcome)
            except Exception:
                # The work may have committed, so the response has to go out.
                logger.exception("on_outcome failed.")


def _require_one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
