"""The middleware.

It claims the key after the before_request functions, which may authenticate, and copies the
response before the after_request functions, which run for a replay too. It stores that copy after
the teardown, which may still commit.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from flask import Flask, Response, current_app, request
from sqlalchemy import Engine
from typing_extensions import Unpack
from werkzeug.wsgi import ClosingIterator

from .._coroutines import run_now
from .._db.sqlalchemy.engine import server_of
from .._http.middleware import Copier, Passage, middleware_options
from .._http.problem import refuse
from .._options import MiddlewareOptions
from ._request import FlaskIncoming
from ._response import to_response
from ._routes import own_options

_VISIT = "idempotency_pg"


class _Visit(ExitStack):
    """One call of the WSGI application. It ends the watching after the teardown."""

    passage: Passage | None = None
    is_whole = False


class Idempotency:
    """Guards every request that has a key.

    `scope` names the user, and takes the request or nothing. The keys go to Flask-SQLAlchemy's
    default engine, unless `engine` is given.

        Idempotency(app, scope=lambda: current_user.get_id())
    """

    def __init__(
        self,
        app: Flask | None = None,
        *,
        scope: Callable[..., object],
        engine: Engine | None = None,
        **options: Unpack[MiddlewareOptions],
    ) -> None:
        self._scope, self._options = scope, middleware_options(options)
        self._server = None if engine is None else server_of(engine)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        if self._server is None and "sqlalchemy" not in app.extensions:
            raise TypeError(
                "The middleware sees only the commits that go through SQLAlchemy. Set up"
                " Flask-SQLAlchemy before it, or pass the application's engine as engine=..."
            )
        vars(app).update(
            wsgi_app=partial(_serve, app.wsgi_app),
            dispatch_request=partial(self._dispatch, app.dispatch_request),
            process_response=partial(_copy, app.process_response),
        )

    def _dispatch(self, dispatch: Callable[..., object], *args: object) -> object:
        incoming = FlaskIncoming(request, self._options, for_view=False)
        visit = request.environ.get(_VISIT)
        if visit and not own_options() and run_now(incoming.is_for_middleware()):
            db = self._server or server_of(current_app.extensions["sqlalchemy"].engine)
            passage = visit.passage = Passage(incoming, db)
            try:
                if replay := passage.open(self._scope):
                    return to_response(replay)
            except Exception as error:
                return refuse(error, self._options, to_response)
            visit.enter_context(passage.watching())
        return dispatch(*args)


def _copy(process: Callable[..., Response], *args: Any) -> Response:
    """If an after_request function fails, this gets the error's response too."""
    visit, response = request.environ.get(_VISIT), args[-1]
    if visit and visit.passage and visit.passage.is_open:
        passage, headers = visit.passage, response.get_wsgi_headers(request.environ)
        visit.is_whole = passage.start_copy(response.status_code, headers) or response.is_sequence
        if response.is_sequence:
            passage.copy(response.get_data())
        else:
            close = getattr(response.response, "close", bool)
            response.response = Copier(passage, response.iter_encoded(), close)
    return process(*args)


def _serve(
    wsgi_app: Callable[..., Iterable[bytes]], environ: dict[str, Any], start_response: object
) -> Iterable[bytes]:
    visit = environ[_VISIT] = _Visit()

    def end(is_whole: bool) -> None:
        if visit.passage:
            run_now(visit.passage.end(is_whole))

    try:
        with visit:
            body = wsgi_app(environ, start_response)
    except BaseException:
        end(is_whole=False)
        raise
    if visit.is_whole:
        end(is_whole=True)
    is_open = visit.passage and visit.passage.is_open
    return ClosingIterator(body, partial(end, is_whole=False)) if is_open else body
