"""The decorator."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast
from weakref import WeakSet

from asgiref.sync import iscoroutinefunction
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponseBase
from typing_extensions import Unpack

from .._http.incoming import SAFE_METHODS
from .._options import RouteOptions, checked
from . import _ninja
from ._request import DjangoIncoming, unwrap
from ._route import ROUTE, Route

View = TypeVar("View", bound=Callable[..., Any])

# For the system checks, since Ninja's operations are not in the URLconf.
routes: WeakSet[Route] = WeakSet()

_OUTSIDE_DRF = (
    "@idempotent would run before Django REST framework has authenticated the user. Put it below"
    " @api_view, or on the method that handles the request, such as post or create."
)


def idempotent(
    *, scope: Callable[[Any], object], using: str = "default", **options: Unpack[RouteOptions]
) -> Callable[[View], View]:
    """Make a view, or a method of one, do its work once for each Idempotency-Key.

    `scope` takes the request and names the authenticated user. The view runs in an atomic block on
    the database `using`. GET, HEAD and OPTIONS requests are not guarded.

    With `lease`, the view runs in no transaction, and calls outside services through
    `current_lease().step`. `kind` and `renew_for` are as in `leased`.
    """
    chosen = checked(RouteOptions, options)

    def route_for(view: Callable[..., Any]) -> Route:
        name = f"{view.__module__}.{getattr(view, '__qualname__', type(view).__qualname__)}"
        routes.add(route := Route(name, scope, chosen, using))
        return route

    def decorate(view: View) -> View:
        if iscoroutinefunction(view):
            raise TypeError("@idempotent needs a synchronous view, as Django's transactions do.")
        if hasattr(getattr(view, "cls", None), "perform_authentication"):
            raise TypeError(_OUTSIDE_DRF)
        if hasattr(view, "_ninja_operation"):
            raise TypeError("Put @idempotent below the decorator of the operation, not above it.")

        if operation := _ninja.operation_of(view):
            # decorate_view offers the whole operation, but the guard must follow authentication.
            function = operation.view_func
            if not hasattr(function, ROUTE):
                operation.view_func = _guard(function, route_for(function))
            return cast(View, _ninja.wrap_operation(view, getattr(operation.view_func, ROUTE)))

        route = route_for(view)
        guarded = _guard(view, route)
        _ninja.expect_operation(guarded, route)
        return cast(View, guarded)

    return decorate


def _guard(view: Callable[..., Any], route: Route) -> Callable[..., Any]:
    @wraps(view)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        request, call_view = _find_request(args), partial(view, *args, **kwargs)
        if request.method in SAFE_METHODS:
            return call_view()
        if hasattr(request, _ninja.CALL):
            return _ninja.respond(route, request, call_view)
        incoming = DjangoIncoming(request, route.options)
        return route.respond(incoming, partial(_run, request, call_view), partial(_render, request))

    setattr(guarded, ROUTE, route)
    return non_atomic_requests(route.using)(guarded) if route.options["lease"] else guarded


def _find_request(args: tuple[Any, ...]) -> Any:
    for argument in args[:2]:
        if isinstance(unwrap(argument), HttpRequest):
            return argument
    raise TypeError("@idempotent is for a view, which takes the request first, or after self.")


def _run(request: Any, call_view: Callable[[], object]) -> object:
    if not isinstance(request, HttpRequest):
        context = request.parser_context
        # The framework noted the charset before the guard turned a JSON body into UTF-8.
        context["encoding"] = request.encoding or context["encoding"]
    return call_view()


def _render(request: Any, response: HttpResponseBase) -> HttpResponseBase:
    if isinstance(request, HttpRequest):
        if hasattr(response, "accepted_renderer"):
            raise TypeError(_OUTSIDE_DRF)
        return response

    context = request.parser_context
    # A response has no renderer until it is finalized, which the framework does only later.
    return context["view"].finalize_response(
        request, response, *context["args"], **context["kwargs"]
    )
