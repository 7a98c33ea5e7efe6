"""Finding the guard in the views of a URLconf."""

import inspect
from typing import Any

from django.urls import Resolver404, resolve

from ._route import ROUTE, Route


def route_of(view: Any) -> Route | None:
    """Takes a function or a method."""
    route: Route | None = getattr(view, ROUTE, None)
    if route is None and getattr(view, "__module__", None) == "rest_framework.decorators":
        # @api_view keeps the function only in the closure of the methods that it makes.
        hidden = inspect.getclosurevars(view).nonlocals.values()
        return next(filter(None, (getattr(value, ROUTE, None) for value in hidden)), None)
    return route


def routes_in(callback: Any) -> list[Route]:
    """Takes what a URL pattern calls, which may stand for a class."""
    view_class = getattr(callback, "cls", None) or getattr(callback, "view_class", None)
    methods = inspect.getmembers(view_class, inspect.isfunction) if view_class else []
    views = [callback, *(method for _, method in methods)]
    return list(dict.fromkeys(filter(None, map(route_of, views))))


def view_of(request: Any) -> Any:
    """For a middleware, which runs before Django has resolved the request's path."""
    try:
        return resolve(request.path_info, getattr(request, "urlconf", None)).func
    except Resolver404:
        return None


def has_own_guard(request: Any) -> bool:
    """A guard that this cannot find, as in Ninja, takes the key from the middleware later."""
    callback, method = view_of(request), request.method.lower()
    view_class = getattr(callback, "cls", None) or getattr(callback, "view_class", None)
    name = (getattr(callback, "actions", None) or {}).get(method, method)
    return bool(route_of(callback) or route_of(getattr(view_class, name, None)))
