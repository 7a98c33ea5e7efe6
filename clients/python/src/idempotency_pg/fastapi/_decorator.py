"""The decorator, which runs after the dependencies and around the view."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from fastapi import Depends, Response
from typing_extensions import Unpack

from .._coroutines import run_now
from .._options import RouteOptions, checked
from ._exchange import SETTINGS, Settings, current_exchange
from ._find_session import find_session, may_have_session
from ._route import unguarded_views
from ._signature import inner_sessions, takes_bare_request, with_dependencies

View = TypeVar("View", bound=Callable[..., Any])

_SCOPE = "_idempotency_pg_scope"
_SESSION = "_idempotency_pg_session"


def idempotent(
    *,
    scope: Callable[..., Any],
    session: Callable[..., Any] | None = None,
    **options: Unpack[RouteOptions],
) -> Callable[[View], View]:
    """Make a view do its work once for each Idempotency-Key. Put it below `@app.post(...)`.

    `scope` names the authenticated user. It is a dependency that returns a str, or a lambda that
    takes the request. The key goes in the Session or AsyncSession that the view or one of the
    route's dependencies takes, or else in the one that the dependency `session` gives. The view's
    router must have IdempotentRoute as its route_class.

    With `lease`, the view runs in no transaction, and calls outside services through
    `current_lease().step`. `kind` and `renew_for` are as in `leased`.
    """
    chosen = checked(RouteOptions, options)
    scope_is_dependency = not takes_bare_request(scope)

    def decorate(view: View) -> View:
        if id(view) in unguarded_views:
            raise TypeError("Put @idempotent below the decorator of the route, not above it.")
        if inspect.isgeneratorfunction(view) or inspect.isasyncgenfunction(view):
            raise TypeError("A guarded view cannot yield. Return a StreamingResponse instead.")
        is_async = inspect.iscoroutinefunction(view)
        name = getattr(view, "__qualname__", repr(view))
        calls: list[Callable[..., Any]] = [view, scope] if scope_is_dependency else [view]
        markers = [Depends(session)] if session else inner_sessions(calls)
        sessions = {f"{_SESSION}_{index}": marker for index, marker in enumerate(markers)}

        async def guarded(*args: Any, **kwargs: Any) -> object:
            exchange = current_exchange()
            user = kwargs.pop(_SCOPE) if scope_is_dependency else scope(exchange.request)
            added = [kwargs.pop(parameter) for parameter in sessions]
            own = () if session else kwargs.values()
            await exchange.begin(find_session(is_async, own, added, exchange.offered), user)
            with exchange.runner.running():
                result = await view(*args, **kwargs) if is_async else view(*args, **kwargs)
            if not isinstance(result, Response):
                await exchange.runner.db.flush()  # Rows need their ids before they are serialized.
            return result

        def in_thread(*args: Any, **kwargs: Any) -> object:
            with current_exchange().lock:
                return run_now(guarded(*args, **kwargs))

        wrapper: Any = wraps(view)(guarded if is_async else in_thread)
        has_session = session is not None or may_have_session(calls, is_async)
        setattr(wrapper, SETTINGS, Settings(name, chosen, is_async, has_session))
        scopes = {_SCOPE: Depends(scope)} if scope_is_dependency else {}
        wrapper.__signature__ = with_dependencies(view, sessions | scopes)
        return cast(View, wrapper)

    return decorate
