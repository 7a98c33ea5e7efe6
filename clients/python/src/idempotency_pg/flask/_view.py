"""The decorator."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any, TypeVar, cast

from flask import Response, current_app, request
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from werkzeug.exceptions import HTTPException

from .._db.sqlalchemy import as_current, sync_session_of
from .._db.sqlalchemy.leased import LeasedView
from .._db.sqlalchemy.view import GuardedView, as_problem
from .._db.strays import Strays
from .._http.key import read_key
from .._http.leased import TryAgain
from .._http.options import (
    DEFAULT_HEADER,
    DEFAULT_MAX_BODY,
    Isolation,
    Options,
    OtherConnections,
    Outcome,
)
from .._http.problem import Problem, problem_answer
from ._leased import as_answer
from ._request import read_arguments
from ._response import to_answer, to_response
from ._routes import GUARD, OPTIONS, SAFE_METHODS

View = TypeVar("View", bound=Callable[..., Any])
GetSession = Callable[[], Session | scoped_session[Any]]


def idempotent(
    *,
    scope: Callable[[], str] | Callable[[Any], str],
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    required: bool = True,
    header: str = DEFAULT_HEADER,
    max_body: int = DEFAULT_MAX_BODY,
    format_problem: Callable[[Problem], ResponseReturnValue] | None = None,
    isolation: Isolation | None = None,
    on_outcome: Callable[[Outcome], object] | None = None,
    other_connections: OtherConnections = "warn",
    documentation_url: str | None = None,
    lease: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
    session: GetSession | None = None,
) -> Callable[[View], View]:
    """Make a view, or a method of one, do its work once for each Idempotency-Key.

    Put it below the route's decorator and those that authenticate. `scope` names the authenticated
    user, and takes the request or nothing. The key goes in Flask-SQLAlchemy's `db.session`, unless
    `session` is another scoped_session or a function that returns the request's Session. GET, HEAD
    and OPTIONS requests are not guarded.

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
    if isinstance(session, sessionmaker | type) or not (session is None or callable(session)):
        raise TypeError(
            "session must give the session that the view uses. Pass a scoped_session, or a function"
            " such as lambda: g.db."
        )
    get_scope: Callable[..., object] = scope
    if inspect.signature(scope).parameters:
        get_scope = partial(get_scope, request)

    def decorate(view: View) -> View:
        strays = Strays(getattr(view, "__qualname__", repr(view)), options)

        @wraps(view)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            call_view = partial(current_app.ensure_sync(view), *args, **kwargs)
            if request.method in SAFE_METHODS:
                return call_view()
            try:
                guarded_view = (
                    LeasedView(options, strays, as_answer)
                    if lease
                    else GuardedView(options, strays)
                )
                return _respond(guarded_view, call_view, get_scope, session or _default_session)
            except Exception as error:
                if (problem := as_problem(error, options)) is None:
                    raise
                if format_problem:
                    return format_problem(problem)
                return to_response(problem_answer(problem))

        setattr(guarded, OPTIONS, options)
        with suppress(AttributeError):  # A bound method takes no attributes.
            setattr(view, GUARD, guarded)
        return cast(View, guarded)

    return decorate


def _default_session() -> scoped_session[Any]:
    if "sqlalchemy" not in current_app.extensions:
        raise TypeError(
            "The application does not use Flask-SQLAlchemy, so pass its scoped_session to"
            " @idempotent, as session=..."
        )
    session: scoped_session[Any] = current_app.extensions["sqlalchemy"].session
    return session


def _respond(
    view: GuardedView,
    call_view: Callable[[], Any],
    get_scope: Callable[[], object],
    get_session: GetSession,
) -> Response:
    options = view.options
    key = read_key(request.headers.getlist(options.header), options)
    arguments = read_arguments(request, options, has_key=key is not None)
    scope = get_scope()
    try:
        if replay := view.begin(sync_session_of(get_session()), key, scope, arguments):
            return to_response(replay)
        with as_current(view):
            try:
                with view.running():
                    response = current_app.make_response(call_view())
            except Exception as error:
                is_error = isinstance(error, HTTPException) and (error.code or 0) >= 400
                if is_error or not view.may_answer_with(error):
                    raise
                # This raises the exception again unless the application has a handler for it.
                response = current_app.make_response(current_app.handle_user_exception(error))
                if response.status_code >= 400:
                    return response
            answer = to_answer(response)
        replay, _ = view.settle(answer)
        return to_response(replay) if replay else response
    except (Exception, TryAgain) as error:
        if not isinstance(view, LeasedView):
            raise
        return to_response(view.fail(error))
    finally:
        view.close()
        view.report()
