"""The key's header and the guard's refusals, for the OpenAPI document."""

from collections.abc import Callable
from typing import Any

from fastapi import params

from .._http.openapi import key_parameter, refusals
from ._exchange import Settings
from ._signature import declared_below


def with_key_and_refusals(
    view: Callable[..., Any], settings: Settings, route: dict[str, Any]
) -> dict[str, Any]:
    """Return a route's `openapi_extra`, given its arguments. What the route says itself is kept."""
    extra = dict(route.get("openapi_extra") or {})
    listed = extra.get("parameters", [])
    headers = {entry.get("name", "").lower() for entry in listed if entry.get("in") == "header"}
    for call in view, *(depends.dependency for depends in route.get("dependencies") or ()):
        headers |= {
            (declared.marker.alias or declared.name.replace("_", "-")).lower()
            for declared in declared_below(call)
            if isinstance(declared.marker, params.Header)
        }
    if settings.options["header"].lower() not in headers:
        extra["parameters"] = [*listed, key_parameter(settings.options)]

    added = {str(s): r for s, r in refusals(settings.options).items()}
    # FastAPI merges this with its own answer to invalid input, which has the same status.
    added["422"]["description"] += " Or the request is not valid."
    for status in route.get("responses") or ():
        added.get(str(status), {}).pop("description", None)
    own = {str(status): response for status, response in extra.get("responses", {}).items()}
    return extra | {"responses": added | own}
