"""The decorator."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, cast

from flask import Response, current_app, request
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from typing_extensions import Unpack

from .._coroutines import run_now
from .._db.sqlalchemy.database import SessionDatabase
from .._http.answer import Answer
from .._http.incoming import SAFE_METHODS
from .._http.leased import runner_for
from .._http.problem import refuse
from .._http.runner import RouteRunner
from .._options import RouteOptions, checked
from ._request import FlaskIncoming
from ._response import as_answer, to_answer, to_response
from ._routes import GUARD, OPTIONS

View = TypeVar("View", bound=Callable[..., Any])
GetSession = Callable[[], Session | scoped_session[Any]]


def idempotent(
    *,
    scope: Callable[..., object],
    session: GetSession | None = None,
    **options: Unpack[RouteOptions],
) -> Callable[[View], View]:
    """Make a view, or a method of one, do its work once for each Idempotency-Key.

    Put it below the route's decorator and those that authenticate. `scope` names the authenticated
    user, and takes the request or nothing. The key goes in Flask-SQLAlchemy's `db.session`, unless
    `session` is another scoped_session or a function that returns the request's Session. GET, HEAD
    and OPTIONS requests are not guarded.

    With `lease`, the view runs in no transaction, and calls outside services through
    `current_lease().step`. `kind` and `renew_for` are as in `leased`.
    """
    chosen = checked(RouteOptions, options)
    if isinstance(session, sessionmaker | type) or not (session is None or callable(session)):
        raise TypeError(
            "session must give the session that the view uses. Pass a scoped_session, or a function"
            " such as lambda: g.db."
        )

    def connect() -> SessionDatabase:
        return SessionDatabase((session or _default_session)(), chosen["isolation"])

    def decorate(view: View) -> View:
        name = getattr(view, "__qualname__", repr(view))

        @wraps(view)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            call_view = partial(current_app.ensure_sync(view), *args, **kwargs)
            if request.method in SAFE_METHODS:
                return call_view()
            runner = runner_for(incoming := FlaskIncoming(request, chosen), name, as_answer)
            try:
                run = partial(_run, runner, call_view)
                sent = runner.respond(connect, lambda: run_now(incoming.ask(scope)), run)
            except Exception as error:
                return refuse(error, chosen, to_response)
            return to_response(sent) if isinstance(sent, Answer) else sent

        setattr(guarded, OPTIONS, chosen)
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


def _run(runner: RouteRunner, call_view: Callable[[], Any]) -> tuple[Response, Answer]:
    try:
        value = call_view()
    except Exception as error:
        if not runner.may_answer_with(error):
            raise
        # This raises the exception again unless the application has a handler for it.
        value = current_app.handle_user_exception(error)
    response = current_app.make_response(value)
    return response, to_answer(response)
