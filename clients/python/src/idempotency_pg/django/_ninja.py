"""Django Ninja, which authenticates before an operation's function and serializes after it.

The guard wraps the function. A second wrapper, around the whole operation, only reads the body
before Ninja parses it.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from .._coroutines import run_now
from .._http import openapi
from .._http.incoming import SAFE_METHODS
from .._http.problem import refuse
from ._request import DjangoIncoming
from ._response import to_response
from ._route import Route

Function = Callable[..., Any]

CALL = "_idempotency_pg_ninja"


def operation_of(run: Function) -> Any:
    """Return the operation if this is its method `run`, which is what decorate_view decorates."""
    module = sys.modules.get("ninja.operation")
    owner = getattr(inspect.unwrap(run), "__self__", None)
    return owner if module and isinstance(owner, module.Operation) else None


def expect_operation(guarded: Function, route: Route) -> None:
    """Leave on a view what Ninja needs, in case that it is made an operation."""
    if "ninja.operation" in sys.modules:
        from ninja.decorators import decorate_view

        decorate_view(partial(wrap_operation, route=route))(guarded)
        # Ninja would look for the names in annotations that are text in the wrapper's module.
        with suppress(Exception):
            guarded.__signature__ = inspect.signature(guarded, eval_str=True)  # type: ignore[attr-defined]


def wrap_operation(run: Function, route: Route) -> Function:
    operation = operation_of(run)
    if operation is None:
        raise TypeError("Put @idempotent below every decorate_view, next to the function.")
    if getattr(operation, "stream_format", None):
        raise TypeError("A guarded operation cannot yield. Return a StreamingHttpResponse instead.")
    # Ninja has no public way to serialize a result, which has to be done before the commit.
    if not hasattr(operation, "_result_to_response"):
        raise TypeError("@idempotent does not work with this version of Django Ninja.")
    _document(operation, route)

    @wraps(run)
    def read_and_run(request: HttpRequest, **path: Any) -> HttpResponseBase:
        if request.method not in SAFE_METHODS:
            incoming = DjangoIncoming(request, route.options)
            try:
                run_now(incoming.stored())
            except Exception as error:
                return refuse(error, route.options, to_response)
            setattr(request, CALL, (operation, incoming))
        return run(request, **path)

    return read_and_run


def respond(route: Route, request: HttpRequest, view: partial[object]) -> HttpResponseBase:
    operation, incoming = vars(request).pop(CALL)

    def render(result: object) -> HttpResponseBase:
        # The view sets its headers on this argument, if it has one.
        blank = view.keywords.get(operation.signature.response_arg)
        if blank is None:
            blank = operation.api.create_temporal_response(request)
        return operation._result_to_response(request, result, blank)

    return route.respond(incoming, view, render)


def _document(operation: Any, route: Route) -> None:
    extra, parameter = operation.openapi_extra or {}, openapi.key_parameter(route.options)
    parameters = extra.get("parameters", [])
    # Ninja decorates each copy of an operation again.
    if parameter in parameters or all(method in SAFE_METHODS for method in operation.methods):
        return
    responses = openapi.refusals(route.options)
    for status in responses.keys() & operation.response_models.keys():
        del responses[status]["description"]
    responses |= extra.get("responses", {})
    operation.openapi_extra = extra | {
        "parameters": [*parameters, parameter],
        "responses": responses,
    }
