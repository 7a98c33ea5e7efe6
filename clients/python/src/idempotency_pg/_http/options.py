"""The options of the middleware and of a guarded view. docs/http.md explains them."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from .._db.link import Isolation
from .._db.watch import OtherConnections
from .._lease.settings import DEFAULT_PROVIDER_TTL, LeaseSettings
from .._log import logger
from .._sql.calls import require_durations
from .answer import Answer
from .problem import Problem, as_problem, problem_answer

Outcome = Literal["new", "replay", "in_progress", "reused", "interrupted", "rolled_back"]

SAFE_METHODS = "GET", "HEAD", "OPTIONS"


class OutcomeDetails(NamedTuple):
    """The second argument of `on_outcome`, if that function takes two."""

    key: str
    scope: str
    method: str
    path: str
    status: int | None
    """None if an exception was left to the framework."""


class _Shared(TypedDict, total=False):
    ttl: timedelta | None
    wait: timedelta | None
    required: bool
    header: str
    max_body: int
    key: Callable[..., Any] | None
    request: Callable[..., Any] | None
    is_final: Callable[[Answer], object] | None
    on_outcome: Callable[..., object] | None
    format_problem: Callable[[Problem], Any] | None
    documentation_url: str | None
    lease: timedelta | None
    renew_for: timedelta | None
    provider_ttl: timedelta


class RouteOptions(_Shared, total=False):
    isolation: Isolation | None
    other_connections: OtherConnections
    kind: str | None


class MiddlewareOptions(_Shared, total=False):
    skip: Callable[..., Any] | None


@dataclass(frozen=True)
class Options:
    ttl: timedelta | None = None
    wait: timedelta | None = None
    required: bool = True
    header: str = "Idempotency-Key"
    max_body: int = 102_400
    key: Callable[..., Any] | None = None
    request: Callable[..., Any] | None = None
    is_final: Callable[[Answer], object] | None = None
    on_outcome: Callable[..., object] | None = None
    format_problem: Callable[[Problem], Any] | None = None
    documentation_url: str | None = None
    lease: timedelta | None = None
    renew_for: timedelta | None = None
    provider_ttl: timedelta = DEFAULT_PROVIDER_TTL
    isolation: Isolation | None = None
    other_connections: OtherConnections = "refuse"
    kind: str | None = None
    skip: Callable[..., Any] | None = None

    @staticmethod
    def of_route(given: RouteOptions) -> "Options":
        _require_known(given, RouteOptions.__optional_keys__)
        return Options(**given)

    @staticmethod
    def of_middleware(given: MiddlewareOptions) -> "Options":
        _require_known(given, MiddlewareOptions.__optional_keys__)
        chosen: MiddlewareOptions = {"required": False, "max_body": 10 * 1024 * 1024, **given}
        if chosen.get("lease") is None:
            chosen["lease"] = timedelta(seconds=30)
        return Options(**chosen)

    def __post_init__(self) -> None:
        require_durations(ttl=self.ttl, wait=self.wait, lease=self.lease)
        for name, duration in ("ttl", self.ttl), ("lease", self.lease):
            if duration is not None and duration <= timedelta(0):
                raise ValueError(f"{name} must be positive.")
        if self.wait is not None and self.wait < timedelta(0):
            raise ValueError("wait must not be negative.")
        if self.lease_settings is None and (self.kind, self.renew_for) != (None, None):
            raise ValueError("kind and renew_for need the option lease.")
        if not isinstance(self.max_body, int) or self.max_body < 0:
            raise ValueError(f"max_body must be a number of bytes, not {self.max_body!r}.")
        if self.isolation is not None:
            _require_one_of("isolation", self.isolation, get_args(Isolation))
        _require_one_of("other_connections", self.other_connections, get_args(OtherConnections))
        for name in "key", "request", "is_final", "on_outcome", "format_problem", "skip":
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise TypeError(f"{name} must be a function, not {getattr(self, name)!r}.")
        if self.key and self.ttl is None:
            raise ValueError("key needs the option ttl, since a sender may retry for days.")
        url = self.documentation_url
        if url is not None and not re.fullmatch(r"[!-;=?-~]+", url):
            raise ValueError(f"documentation_url must be a percent-encoded URL, not {url!r}.")

    @cached_property
    def lease_settings(self) -> LeaseSettings | None:
        if self.lease is None:
            return None
        return LeaseSettings(self.lease, self.kind, self.renew_for, self.provider_ttl)

    def may_have_key(self, header: list[str]) -> bool:
        return bool(header or self.required or self.key)

    def takes_as_final(self, answer: Answer) -> bool:
        return answer.is_final and (self.is_final is None or bool(self.is_final(answer)))

    def report(self, outcome: Outcome, details: OutcomeDetails) -> None:
        if self.on_outcome:
            try:
                self.on_outcome(outcome, *[details][: self._takes_details])
            except Exception:
                # The work may have committed, so the response has to go out.
                logger.exception("on_outcome failed.")

    def refuse(self, error: Exception, to_response: Callable[[Answer], Any]) -> Any:
        """Return the response for an exception, or raise it again if it is the framework's."""
        if (problem := as_problem(error)) is None:
            raise error
        is_own = problem.type.startswith("urn:idempotency:")
        if self.documentation_url and is_own and problem.status in (400, 422):
            link = f'<{self.documentation_url}>; rel="describedby"; type="text/html"'
            problem.headers["Link"] = link
        if self.format_problem:
            return self.format_problem(problem)
        return to_response(problem_answer(problem))

    @cached_property
    def _takes_details(self) -> bool:
        """A function of one argument, as version 0.3.0 called it, gets only the outcome."""
        try:
            inspect.signature(self.on_outcome or print).bind(None)
        except TypeError:
            return True
        except ValueError:  # Some built-in functions have no signature.
            pass
        return False


def _require_known(given: Any, names: frozenset[str]) -> None:
    for name in given.keys() - names:
        raise TypeError(f"There is no option {name!r} here. The options are {sorted(names)}.")


def _require_one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
