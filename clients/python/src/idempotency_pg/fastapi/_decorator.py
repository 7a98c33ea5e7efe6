"""The decorator, which runs after the dependencies and around the view."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from functools import partial, wraps
from typing import Any, TypeVar, cast

from fastapi import Depends, Response

from .._db.strays import Strays
from .._http.guard import logger
from .._http.options import (
    DEFAULT_HEADER,
    DEFAULT_MAX_BODY,
    Isolation,
    Options,
    OtherConnections,
    Outcome,
)
from .._http.problem import Problem
from ._exchange import SETTINGS, Exchange, Settings, current_exchange
from ._find_session import find_session, why_no_session
from ._route import unguarded_views
from ._signature import inner_sessions, takes_bare_request, with_dependencies

View = TypeVar("View", bound=Callable[..., Any])

_SCOPE = "_idempotency_pg_scope"
_SESSION = "_idempotency_pg_session"


def idempotent(
    *,
    scope: Callable[..., Any],
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    required: bool = True,
    header: str = DEFAULT_HEADER,
    max_body: int = DEFAULT_MAX_BODY,
    format_problem: Callable[[Problem], Response] | None = None,
    isolation: Isolation | None = None,
    on_outcome: Callable[[Outcome], object] | None = None,
    other_connections: OtherConnections = "warn",
    documentation_url: str | None = None,
    lease: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
    session: Callable[..., Any] | None = None,
) -> Callable[[View], View]:
    """Make a view do its work once for each Idempotency-Key. Put it below `@app.post(...)`.

    `scope` names the authenticated user. It is a dependency that returns a str, or a lambda that
    takes the request. The key goes in the Session or AsyncSession that the view or one of its
    dependencies takes, or else in the one that the dependency `session` gives. The view's router
    must have IdempotentRoute as its route_class.

    With `lease`, the view runs in no transaction, and calls outside services through
    `current_lease().step`. `kind` and `renew_for` are as in `leased`.
    """
    options = Options(
        ttl,
        wait,
        required,
        header,
        max_body,
        isolation=isolation,
        on_outcome=on_outcome,
        other_connections=other_connections,
        documentation_url=documentation_url,
        lease=lease,
        kind=kind,
        renew_for=renew_for,
    )
    scope_is_dependency = not takes_bare_request(scope)

    def decorate(view: View) -> View:
        if id(view) in unguarded_views:
            raise TypeError("Put @idempotent below the decorator of the route, not above it.")
        if inspect.isgeneratorfunction(view) or inspect.isasyncgenfunction(view):
            raise TypeError("A guarded view cannot yield. Return a StreamingResponse instead.")
        is_async = inspect.iscoroutinefunction(view)
        name = getattr(view, "__qualname__", repr(view))
        if session is None and (reason := why_no_session(view, is_async)):
            logger.warning("The view %s cannot be guarded. %s", name, reason)

        markers = [Depends(session)] if session else [d.marker for d in inner_sessions(view)]
        sessions = {f"{_SESSION}_{index}": marker for index, marker in enumerate(markers)}

        def start(kwargs: dict[str, Any]) -> tuple[Exchange, Callable[[], None]]:
            exchange = current_exchange()
            user = kwargs.pop(_SCOPE) if scope_is_dependency else scope(exchange.request)
            added = [kwargs.pop(parameter) for parameter in sessions]
            found = find_session(is_async, () if session else kwargs.values(), added)
            return exchange, partial(exchange.begin, found, user)

        def guarded(*args: Any, **kwargs: Any) -> object:
            exchange, begin = start(kwargs)
            with exchange.lock:
                begin()
                with exchange.view.running():
                    result = view(*args, **kwargs)
                if flush := exchange.flush_for(result):
                    flush()
            return result

        async def guarded_async(*args: Any, **kwargs: Any) -> object:
            exchange, begin = start(kwargs)
            await exchange.run(begin)
            with exchange.view.running():
                result = await view(*args, **kwargs)
            if flush := exchange.flush_for(result):
                await exchange.run(flush)
            return result

        wrapper: Any = wraps(view)(guarded_async if is_async else guarded)
        settings = Settings(options, format_problem, is_async, Strays(name, options))
        setattr(wrapper, SETTINGS, settings)
        scopes = {_SCOPE: Depends(scope)} if scope_is_dependency else {}
        wrapper.__signature__ = with_dependencies(view, sessions | scopes)
        return cast(View, wrapper)

    return decorate
