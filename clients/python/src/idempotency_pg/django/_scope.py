"""A scope for the middleware, which runs before REST framework's and Ninja's authentication."""

from typing import Any

from django.http import HttpRequest

from ._urls import view_of


def user_id(request: HttpRequest) -> str | None:
    """The primary key of the user, or None. A view of REST framework's is asked who that is.

    Such a view then authenticates twice, and so checks a token twice.
    """
    callback = view_of(request)
    user: Any = getattr(request, "user", None)
    if hasattr(getattr(callback, "cls", None), "get_authenticators"):
        user = _user_of_api(request, callback)
    return str(user.pk) if user is not None and user.is_authenticated else None


def _user_of_api(request: HttpRequest, callback: Any) -> Any:
    from rest_framework.authentication import SessionAuthentication
    from rest_framework.request import Request

    view = callback.cls(**callback.initkwargs)
    view.request, view.args, view.kwargs = request, (), {}
    view.action = getattr(callback, "actions", {}).get(request.method.lower())
    for authenticator in view.get_authenticators():
        # Its CSRF check would consume the body, and the view makes that check anyway.
        if isinstance(authenticator, SessionAuthentication):
            if getattr(getattr(request, "user", None), "is_active", False):
                return request.user
        elif found := authenticator.authenticate(Request(request)):
            return found[0]
    # The test client's force_authenticate() replaces the authenticators of every Request.
    forced = [each.authenticate(request) for each in Request(request).authenticators]
    return forced[0][0] if forced else None
