"""Reading a view's dependencies, and adding the guard's own."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Annotated, Any, ForwardRef, NamedTuple, get_args, get_origin

from fastapi import params
from sqlalchemy.orm import Session, scoped_session

SYNC_SESSIONS = Session, scoped_session
ASYNC_SESSIONS: tuple[type, ...] = ()
with suppress(ImportError):  # These need greenlet, which a synchronous application may lack.
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

    ASYNC_SESSIONS = AsyncSession, async_scoped_session


class Declared(NamedTuple):
    """A parameter of a view or of a dependency."""

    name: str
    kind: Any
    marker: Any
    """What `Depends`, `Header` or the like returned, if the parameter has one."""

    @property
    def dependency(self) -> Callable[..., Any] | None:
        if not isinstance(self.marker, params.Depends):
            return None
        dependency: Callable[..., Any] = self.marker.dependency or self.kind
        return dependency

    def is_a(self, kinds: tuple[type, ...]) -> bool:
        kind = get_origin(self.kind) or self.kind
        return isinstance(kind, type) and issubclass(kind, kinds)

    @property
    def is_vague(self) -> bool:
        """Whether only its value can tell what it is."""
        kind = self.kind
        is_class = isinstance(kind, type) and not getattr(kind, "_is_protocol", False)
        is_named = is_class and kind not in (Parameter.empty, Any, object)
        return isinstance(kind, str | ForwardRef) or not (self.dependency is None or is_named)

    @property
    def may_be_session(self) -> bool:
        if self.kind in (Parameter.empty, Any):
            call = self.dependency
            return inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call)
        return self.dependency is not None and self.is_a(SYNC_SESSIONS + ASYNC_SESSIONS)


def signature_of(call: Callable[..., Any]) -> Signature:
    """Before 0.124, FastAPI looks for the names in a string annotation in the wrapper's module."""
    try:
        return inspect.signature(call, eval_str=True)
    except NameError:
        # A name is imported only for the type checker.
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(call, annotation_format=Format.FORWARDREF)
        return inspect.signature(call)


def declared_by(call: Callable[..., Any]) -> Iterator[Declared]:
    for name, parameter in signature_of(call).parameters.items():
        # The value is that of an alias made by the `type` statement.
        kind = getattr(parameter.annotation, "__value__", parameter.annotation)
        kind, *extras = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        candidates = parameter.default, *reversed(extras)
        markers = (c for c in candidates if isinstance(c, params.Depends | params.Param))
        yield Declared(name, kind, next(markers, None))


def declared_below(call: Callable[..., Any], seen: set[int] | None = None) -> Iterator[Declared]:
    """Yield the parameters of a function and its dependencies, but none of those of a session."""
    seen = set() if seen is None else seen
    for declared in declared_by(call):
        yield declared
        dependency = declared.dependency
        is_session = declared.is_a(SYNC_SESSIONS + ASYNC_SESSIONS)
        if callable(dependency) and not is_session and id(dependency) not in seen:
            seen.add(id(dependency))
            yield from declared_below(dependency, seen)


def inner_sessions(calls: list[Callable[..., Any]]) -> list[Any]:
    """Find the sessions that a view may reach through another dependency, such as a service.

    FastAPI solves a dependency once in a request, so asking for it again gives that same session.
    The view comes first among the calls. The scope's count only if it has none.
    """
    if any(each.is_a(SYNC_SESSIONS + ASYNC_SESSIONS) for each in declared_by(calls[0])):
        return []
    return next(filter(None, (_markers(declared_below(call)) for call in calls)), [])


def sessions_among(dependencies: list[Any]) -> list[Any]:
    """Like `inner_sessions`, for a route's own list of dependencies."""
    own = [Declared("", Parameter.empty, marker) for marker in dependencies]
    below = (each for marker in dependencies for each in declared_below(marker.dependency))
    return _markers([*own, *below])


def _markers(candidates: Iterable[Declared]) -> list[Any]:
    found = {
        id(each.dependency): each.marker
        for each in candidates
        if each.may_be_session and each.marker.use_cache and each.marker.dependency
    }
    return list(found.values())


def with_dependencies(view: Callable[..., Any], added: dict[str, object]) -> Signature:
    signature = signature_of(view)
    extra = [Parameter(name, Parameter.KEYWORD_ONLY, default=d) for name, d in added.items()]
    return signature.replace(parameters=[*signature.parameters.values(), *extra])


def takes_bare_request(scope: Callable[..., Any]) -> bool:
    """As a dependency, such a function would take its argument from the client's query."""
    parameters = inspect.signature(scope).parameters.values()
    return [(p.annotation, p.default) for p in parameters] == [(Parameter.empty,) * 2]
