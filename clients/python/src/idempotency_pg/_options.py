"""The options of every guard, with their defaults and their rules. docs/http.md explains them."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal, TypedDict, cast, get_args

from ._sql.errors import InvalidInput

Isolation = Literal["read committed", "repeatable read", "serializable"]
OtherConnections = Literal["refuse", "warn", "allow"]


class _Renewed(TypedDict, total=False):
    renew_for: timedelta | None
    provider_ttl: timedelta


class _Watched(TypedDict, total=False):
    other_connections: OtherConnections


class _Claimed(TypedDict, total=False):
    ttl: timedelta | None
    wait: timedelta | None
    request: Any
    """A job's is a JSON value or a function that gives one, and a route's is such a function."""


class OnceOptions(_Claimed, _Watched, total=False): ...


class LeasedOptions(OnceOptions, _Renewed, total=False):
    kind: str | None


class CompletionOptions(_Renewed, _Watched, total=False):
    limit: int
    max_age: timedelta


class _Served(_Claimed, _Renewed, total=False):
    lease: timedelta | None
    required: bool
    header: str
    max_body: int
    key: Callable[..., Any] | None
    is_final: Callable[[Any], object] | None
    on_outcome: Callable[..., object] | None
    format_problem: Callable[[Any], Any] | None
    documentation_url: str | None


class RouteOptions(_Served, _Watched, total=False):
    kind: str | None
    isolation: Isolation | None


class MiddlewareOptions(_Served, total=False):
    skip: Callable[..., Any] | list[str] | None


class Options(RouteOptions, total=False):
    """What `checked` returns. It has every name."""

    skip: Callable[..., Any] | list[str] | None
    limit: int
    max_age: timedelta


_DEFAULTS = dict.fromkeys(Options.__optional_keys__) | Options(
    renew_for=timedelta(minutes=10),
    provider_ttl=timedelta(days=60),
    other_connections="refuse",
    limit=100,
    max_age=timedelta(hours=23),
    required=True,
    header="Idempotency-Key",
    max_body=102_400,
)

# Each driver refuses these in its own way.
UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")

FUNCTIONS = "key", "is_final", "on_outcome", "format_problem"

# The names, their type, the test of a value, and both of these in words.
_RULES: list[tuple[Any, Any, Callable[[Any], object], str]] = [
    (("ttl", "lease", "provider_ttl", "max_age"), timedelta, timedelta().__lt__, "a timedelta > 0"),
    (("wait", "renew_for"), timedelta, timedelta().__le__, "a timedelta >= 0"),
    (("limit",), int, lambda keys: keys > 0, "a positive number of keys"),
    (("max_body",), int, lambda size: size >= 0, "a number of bytes"),
    (("kind", "header"), str, lambda name: name and not UNSTORABLE.search(name), "a name"),
    (("documentation_url",), str, re.compile(r"[!-;=?-~]+").fullmatch, "a percent-encoded URL"),
    (("isolation",), str, get_args(Isolation).count, f"one of {get_args(Isolation)}"),
    (("other_connections",), str, get_args(OtherConnections).count, "refuse, warn or allow"),
    (("skip",), (Callable, list), lambda skip: True, "a function or a list of path patterns"),
    (FUNCTIONS, Callable, callable, "a function"),
]


def checked(allowed: Any, given: Mapping[str, object], **own: object) -> Options:
    """`own` are a guard's required arguments, and the defaults in which it differs."""
    for name in given.keys() - (known := allowed.__optional_keys__):
        raise TypeError(f"There is no option {name!r} here. The options are {sorted(known)}.")
    chosen = own | {name: value for name, value in given.items() if value is not None}
    for names, kind, test, words in _RULES:
        for name in chosen.keys() & names:
            if not (is_kind := isinstance(chosen[name], kind)) or not test(chosen[name]):
                error = ValueError if is_kind else TypeError
                raise error(f"{name} must be {words}, not {chosen[name]!r}.")
    if "lease" not in chosen and chosen.keys() & {"kind", "renew_for"}:
        raise ValueError("kind and renew_for need the option lease.")
    if "key" in chosen and "ttl" not in chosen:
        raise ValueError("key needs the option ttl, since a sender may retry for days.")
    if "header" in known and not callable(chosen.get("request", callable)):
        raise TypeError(f"request must be a function, not {chosen['request']!r}.")
    if callable(report := chosen.get("on_outcome")) and takes_one(report):
        chosen["on_outcome"] = lambda outcome, details: report(outcome)
    return cast(Options, _DEFAULTS | chosen)


def takes_one(function: Callable[..., object]) -> bool:
    """Whether a function of the application's can be called with one argument."""
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def seconds(length: timedelta | None) -> float:
    return length.total_seconds() if length else 0.0


def require_text(**texts: object) -> None:
    for name, value in texts.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
        if UNSTORABLE.search(value):
            raise InvalidInput(f"{name} must not contain NUL or half of a surrogate pair.")
