"""Adds the key and the refusals to drf-spectacular's document. Importing this registers it."""

from typing import Any

from drf_spectacular.extensions import OpenApiViewExtension

from .._http import openapi
from ._route import UNGUARDED_METHODS
from ._urls import route_of, routes_in


class _GuardedOperations:
    """A mixin for the view's own AutoSchema."""

    view: Any
    method: str

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)  # type: ignore[misc]
        name = getattr(self.view, "action", None) or self.method.lower()
        route = route_of(getattr(self.view, name, None))
        if operation and route and self.method not in UNGUARDED_METHODS:
            parameters = operation.setdefault("parameters", [])
            if all(p.get("name", "").lower() != route.options.header.lower() for p in parameters):
                parameters.append(openapi.key_parameter(route.options))
            for status, refusal in openapi.refusals(route.format_problem is not None).items():
                own = operation.setdefault("responses", {}).setdefault(str(status), refusal)
                if "content" in refusal:
                    own["content"] = refusal["content"] | own.get("content", {})
        return operation


class _GuardedViews(OpenApiViewExtension):  # type: ignore[no-untyped-call]
    target_class = "rest_framework.views.APIView"
    match_subclasses = True
    # Only one extension is used for a view, and any other is more particular.
    priority = -100

    def view_replacement(self) -> Any:
        view = self.target
        if view.schema is None or not routes_in(self.target_callback):
            return view
        own = view.schema
        schema = type(type(own).__name__, (_GuardedOperations, type(own)), {})
        members = {"__module__": view.__module__, "__doc__": view.__doc__, "schema": schema()}
        return type(view.__name__, (view,), members)
