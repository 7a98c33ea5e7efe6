"""Adds the key and the refusals to drf-spectacular's document. Importing this registers it."""

import inspect
from functools import wraps
from typing import Any

from drf_spectacular.extensions import OpenApiViewExtension

from .._http import openapi
from .._http.incoming import SAFE_METHODS
from ._route import Route
from ._urls import route_of


class _GuardedViews(OpenApiViewExtension):  # type: ignore[no-untyped-call]
    target_class = "rest_framework.views.APIView"
    match_subclasses = True
    # Only one extension is used for a view, and any other is more particular.
    priority = -100

    def view_replacement(self) -> Any:
        view = self.target
        methods = {
            name: _documented(method, route, view)
            for name, method in inspect.getmembers(view, inspect.isfunction)
            if (route := route_of(method)) and view.schema is not None
        }
        names = {"__module__": view.__module__, "__doc__": view.__doc__}
        return type(view.__name__, (view,), names | methods) if methods else view


def _documented(method: Any, route: Route, view: Any) -> Any:
    """Copy a method, and give the copy a schema where extend_schema would put it."""
    annotations = getattr(method, "kwargs", {})
    base = annotations.get("schema") or view.schema

    class Schema(base if isinstance(base, type) else type(base)):  # type: ignore[misc]
        def get_operation(self, *args: Any, **kwargs: Any) -> Any:
            operation = super().get_operation(*args, **kwargs)
            if operation and self.method not in SAFE_METHODS:
                _add_guard(operation, route)
            return operation

    copy: Any = wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))
    copy.kwargs = annotations | {"schema": Schema}
    return copy


def _add_guard(operation: dict[str, Any], route: Route) -> None:
    parameters = operation.setdefault("parameters", [])
    if all(own.get("name", "").lower() != route.options["header"].lower() for own in parameters):
        parameters.append(openapi.key_parameter(route.options))
    for status, refusal in openapi.refusals(route.options).items():
        response = operation.setdefault("responses", {}).setdefault(str(status), refusal)
        if "content" in refusal:
            response["content"] = refusal["content"] | response.get("content", {})
