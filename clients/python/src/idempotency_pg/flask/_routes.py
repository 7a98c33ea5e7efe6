"""What the guard has to know of a request's view before that view is called."""

from collections.abc import Iterator
from typing import Any

from flask import Flask, current_app, has_request_context, request, request_started
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction

from .._db.sqlalchemy.sessions import isolate_early
from .._http.incoming import SAFE_METHODS
from .._options import Options

# The attribute of a guarded view that has its options. Other decorators copy it.
OPTIONS = "_idempotency_pg"

# The attribute of a bare view that has the guard which was made for it.
GUARD = "_idempotency_pg_guard"


def _layers(view: Any) -> Iterator[Any]:
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)


@request_started.connect
def _refuse_misplaced_guard(app: Flask, **_: object) -> None:
    """A view that is decorated after it was registered would silently have no guard."""
    view = app.view_functions.get(request.endpoint or "")
    if view is None or request.method in SAFE_METHODS or hasattr(view, OPTIONS):
        return
    if made := getattr(view, GUARD, None):
        registered = (layer for other in app.view_functions.values() for layer in _layers(other))
        if not any(layer is made for layer in registered):
            raise TypeError("Put @idempotent below the decorator of the route, not above it.")


@event.listens_for(Session, "after_begin", insert=True)
def _after_begin(session: Session, begun: SessionTransaction, connection: Connection) -> None:
    is_write = has_request_context() and request.method not in SAFE_METHODS
    if begun.parent is None and is_write and (options := own_options()):
        isolate_early(session, connection, options["isolation"])


def own_options() -> Options | None:
    """Those of the guard on the request's view, if it has one."""
    view = current_app.view_functions.get(request.endpoint or "")
    method = getattr(getattr(view, "view_class", None), request.method.lower(), None)
    return getattr(view, OPTIONS, None) or getattr(method, OPTIONS, None)
