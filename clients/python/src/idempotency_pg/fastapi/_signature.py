"""Reading a view's dependencies, and adding the guard's own."""

import inspect
import sys
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from fastapi import params
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

SYNC_SESSIONS = Session, scoped_session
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


def inner_sessions(view: Callable[..., Any]) -> list[Declared]:
    """Find the sessions that a view may reach through another dependency, such as a service.

    FastAPI solves a dependency once in a request, so asking for it again gives that same session.
    """
    direct = [declared for declared in declared_by(view) if declared.may_be_session]
    if any(declared.is_a(SYNC_SESSIONS + ASYNC_SESSIONS) for declared in direct):
        return []
    found = {
        id(declared.dependency): declared
        for declared in declared_below(view)
        if declared.may_be_session and declared.marker.use_cache and declared.marker.dependency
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
