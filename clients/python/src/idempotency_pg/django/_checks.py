"""System checks, for set-ups in which a guarded view would fail at its first request."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connections
from django.urls import get_resolver

from ._route import Route
from ._urls import routes_in
from ._view import routes


def check_routes(**_: object) -> list[checks.Warning]:
    if not getattr(settings, "ROOT_URLCONF", None):
        return []
    # This also imports the views.
    callbacks = list(_callbacks(get_resolver().url_patterns))
    warnings = [warning for route in routes for warning in _check_database(route)]
    for callback in callbacks:
        for route in routes_in(callback):
            if route.using not in getattr(callback, "_non_atomic_requests", ()):
                warnings += _check_atomic_requests(route)
    return warnings


def _callbacks(patterns: list[Any]) -> Iterator[Any]:
    for pattern in patterns:
        if hasattr(pattern, "url_patterns"):
            yield from _callbacks(pattern.url_patterns)
        elif hasattr(pattern, "callback"):
            yield pattern.callback


def _check_database(route: Route) -> Iterator[checks.Warning]:
    if route.using not in connections or connections[route.using].vendor != "postgresql":
        yield checks.Warning(
            f"@idempotent needs PostgreSQL, and DATABASES has no such database {route.using!r}.",
            hint="Name a PostgreSQL database in the option using.",
            obj=route.name,
            id="idempotency_pg.W001",
        )


def _check_atomic_requests(route: Route) -> Iterator[checks.Warning]:
    database = settings.DATABASES.get(route.using, {})
    # A level that the database's settings give to every transaction may be enough.
    has_level = "isolation_level" in database.get("OPTIONS", {})
    needs_level = not (has_level or route.options["isolation"] in (None, "read committed"))
    if database.get("ATOMIC_REQUESTS") and (route.options["lease"] or needs_level):
        option = "lease" if route.options["lease"] else "isolation"
        yield checks.Warning(
            f"The option {option} cannot work in the transaction that ATOMIC_REQUESTS begins.",
            hint="Mark the view with @transaction.non_atomic_requests. For a class, mark dispatch.",
            obj=route.name,
            id="idempotency_pg.W002",
        )
