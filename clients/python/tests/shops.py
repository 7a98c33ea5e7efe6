"""Each framework behind one face, so that a test of a view is written once.

A view takes no argument. `guard` or `middleware` serves it, and returns a function that posts.
"""

import json
from contextlib import nullcontext
from functools import partial

import django.http
import fastapi.responses
import flask
import httpx
import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection, connections, transaction
from django.urls import re_path
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from services import django_service
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from workers import HOUR, Work

import idempotency_pg.django
import idempotency_pg.fastapi
import idempotency_pg.flask
from idempotency_pg import current_lease

FORM = "application/x-www-form-urlencoded"


def scope(request):
    return "s"


def over_wsgi(app):
    transport = httpx.WSGITransport(app, raise_app_exceptions=False)
    return httpx.Client(transport=transport, base_url="http://testserver")


class Shop:
    def __init__(self, request, key):
        self.request, self.key = request, key

    def guard(self, view, **options):
        return self.serve(self.decorator(**{"scope": scope, **options}), view)

    def route(self, view, **options):
        return self.guard(view, **{"lease": HOUR, **options})

    def middleware(self, view, guard=None, **options):
        self.add_middleware(**{"scope": scope, **options})
        return self.serve(self.decorator(**guard) if guard else lambda view: view, view)

    def serve(self, decorate, view):
        client = self.mount(decorate, view)

        def post(headers=None, **body):
            headers = {"Idempotency-Key": self.key} if headers is None else headers
            return client.post("/?a=1", headers=headers, **(body or {"data": {"card": "é"}}))

        return post

    def order(self, status=201):
        with self.atomic():
            return current_lease().finish(self.respond({"id": self.write()}, status))


class DjangoShop(Shop):
    atomic = staticmethod(transaction.atomic)
    decorator = staticmethod(idempotency_pg.django.idempotent)
    complete = staticmethod(idempotency_pg.django.complete_abandoned)
    stream = django.http.StreamingHttpResponse

    def __init__(self, request, key):
        super().__init__(request, key)
        self.settings = request.getfixturevalue("settings")
        request.getfixturevalue("django_db_blocker").unblock()
        request.addfinalizer(request.getfixturevalue("django_db_blocker").restore)
        request.addfinalizer(connections.close_all)

    def add_middleware(self, **options):
        self.settings.IDEMPOTENCY_PG = options
        self.settings.MIDDLEWARE = ["idempotency_pg.django.IdempotencyMiddleware"]

    def mount(self, decorate, view):
        def remembering(request):
            self.body = lambda: request.read()
            return view()

        self.settings.ROOT_URLCONF = (re_path("", decorate(remembering)),)
        return over_wsgi(WSGIHandler())

    def respond(self, body, status):
        return django.http.JsonResponse(body, status=status)

    def json_of(self, request):
        return json.loads(request.body)

    def write(self):
        return django_service.Work.objects.create(mark=self.key).id

    def execute(self, sql):
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0]

    def elsewhere(self, sql):
        with connections["second"].cursor() as cursor:
            cursor.execute(sql)


class SessionShop(Shop):
    atomic = nullcontext

    def __init__(self, request, key):
        super().__init__(request, key)
        self.engine = request.getfixturevalue("engine")

    def write(self):
        self.session.add(row := Work(mark=self.key))
        self.session.flush()
        number = row.id
        self.session.commit()
        return number

    def execute(self, sql):
        return self.session.scalar(text(sql))

    def elsewhere(self, sql):
        with self.engine.begin() as other:
            other.execute(text(sql))


class FlaskShop(SessionShop):
    stream = flask.Response

    def __init__(self, request, key):
        super().__init__(request, key)
        self.session, self.app = scoped_session(sessionmaker(self.engine)), flask.Flask("shop")
        self.app.teardown_appcontext(lambda _: self.session.remove())
        self.decorator = partial(idempotency_pg.flask.idempotent, session=self.session)
        request.addfinalizer(self.session.remove)

    def add_middleware(self, **options):
        idempotency_pg.flask.Idempotency(self.app, engine=self.engine, **options)

    def mount(self, decorate, view):
        self.app.post("/")(decorate(view))
        return over_wsgi(self.app)

    def complete(self, function, **options):
        with self.app.app_context():
            return idempotency_pg.flask.complete_abandoned(self.session, function, **options)

    def respond(self, body, status):
        return body, status

    def abort(self, status):
        flask.abort(flask.redirect("/paid", status) if status < 400 else status)

    def body(self):
        return flask.request.get_data()

    def json_of(self, request):
        return request.json


class FastAPIShop(SessionShop):
    respond = fastapi.responses.JSONResponse
    stream = fastapi.responses.StreamingResponse

    def __init__(self, request, key):
        super().__init__(request, key)
        self.session, self.app = Session(self.engine), fastapi_app()
        self.decorator = partial(idempotency_pg.fastapi.idempotent, session=lambda: self.session)
        self.complete = partial(idempotency_pg.fastapi.complete_abandoned, self.session)
        request.addfinalizer(self.session.close)

    def add_middleware(self, **options):
        middleware = idempotency_pg.fastapi.IdempotencyMiddleware
        self.app.add_middleware(middleware, engine=self.engine, **options)

    def mount(self, decorate, view):
        async def remember(request: fastapi.Request):
            body = await request.body()
            self.body = lambda: body

        # An included router hides its routes from a middleware.
        router = fastapi.APIRouter(route_class=idempotency_pg.fastapi.IdempotentRoute)
        router.post("/", dependencies=[fastapi.Depends(remember)])(decorate(view))
        self.app.include_router(router)
        return TestClient(self.app, raise_server_exceptions=False, follow_redirects=False)

    def abort(self, status):
        raise HTTPException(status, headers={"Location": "/paid"})

    async def json_of(self, request):
        return await request.json()


def fastapi_app():
    app = FastAPI()
    app.router.route_class = idempotency_pg.fastapi.IdempotentRoute
    return app


@pytest.fixture
def engine(other):
    engine = create_engine("postgresql+psycopg://")
    yield engine
    engine.dispose()


@pytest.fixture(params=[DjangoShop, FlaskShop, FastAPIShop], ids=["django", "flask", "fastapi"])
def shop(request, other, key):
    return request.param(request, key)


def only(*shops):
    return pytest.mark.parametrize("shop", shops, indirect=True)


only_django, only_sessions = only(DjangoShop), only(FlaskShop, FastAPIShop)
