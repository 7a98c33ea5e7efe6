"""Django under WSGI, or with async views under ASGI. It has two aliases for its database."""

import json
import os

import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.exceptions import PermissionDenied
from django.core.wsgi import get_wsgi_application
from django.db import transaction
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path, re_path

from .options import IS_ON, PATIENCE, POOL_SIZE, middleware_options
from .script import TRY_AGAIN, Refused, Script, description, run_now

urlpatterns = []


def echo(request):
    is_json = request.content_type == "application/json"
    fields = json.loads(request.body) if is_json else request.POST
    return HttpResponse(fields["text"], "text/plain", 201)


def to_response(request, script, stream):
    if request.method == "HEAD":  # Werkzeug's server would send the body.
        response = HttpResponse(status=script.status)
    elif script.streamed is None:
        response = HttpResponse(script.body, "application/json", script.status)
    else:
        response = StreamingHttpResponse(stream(), "text/plain", script.status)
    for name, value in script.headers:
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response


def refuse(refused):
    """Django has no exception for most statuses."""
    if refused.status == 403:
        raise PermissionDenied
    return HttpResponse(status=refused.status)


def script_view(is_async):
    from .django_orm import AsyncOrm, Orm

    def view(request):
        try:
            script = run_now(Script(Orm(), request.headers["X-Script"]).start())
        except Refused as refused:
            return refuse(refused)
        return to_response(request, script, script.stream)

    async def async_view(request):
        try:
            script = await Script(AsyncOrm(), request.headers["X-Script"]).start()
        except Refused as refused:
            return refuse(refused)
        return to_response(request, script, script.stream_async)

    return async_view if is_async else view


def own_view(function):
    def view(request):
        return JsonResponse([function(request.headers["X-Mark"])], safe=False, status=TRY_AGAIN)

    return view


def configure(has_pool, keys):
    def database(name=os.environ["PGDATABASE"]):
        pool = {"min_size": 1, "max_size": POOL_SIZE, "timeout": PATIENCE}
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": name,
            "OPTIONS": {"pool": pool} if has_pool else {},
        }

    def member(name):
        return lambda request: json.loads(request.body)[name]

    databases = {"default": {**database(), "ATOMIC_REQUESTS": True}, "second": database()}
    options = middleware_options(lambda request: request.path, member) if IS_ON else {}
    if keys:
        databases["keys"], options["using"] = database(keys), "keys"
    settings.configure(
        ALLOWED_HOSTS=["*"],
        LOGGING_CONFIG=None,
        USE_TZ=True,
        ROOT_URLCONF=__name__,
        DATABASES=databases,
        INSTALLED_APPS=["idempotency_pg.django"] if IS_ON else [],
        MIDDLEWARE=["idempotency_pg.django.IdempotencyMiddleware"] if IS_ON else [],
        IDEMPOTENCY_PG=options,
    )


def make_app(driver, is_async, keys):
    configure(has_pool=driver == "psycopg" and django.VERSION >= (5, 1), keys=keys)
    app = get_asgi_application() if is_async else get_wsgi_application()
    from .django_routes import ATOMIC_REQUESTS, AUTOCOMMIT

    routes = {f.__name__: rows for f, rows in {**AUTOCOMMIT, **ATOMIC_REQUESTS}.items()}
    free = transaction.non_atomic_requests
    urlpatterns.extend(
        [
            path("suite", free(lambda _: JsonResponse(description({}, routes)))),
            path("echo", free(echo)),
            *(path(f"own/{f.__name__}", free(own_view(f))) for f in AUTOCOMMIT),
            *(path(f"own/{f.__name__}", own_view(f)) for f in ATOMIC_REQUESTS),
            re_path("", free(script_view(is_async))),
        ]
    )
    return app
