"""The service that clients/suite/leases.md describes. Its arguments are a framework and a driver.

The order is one coroutine for all of them, which runs without an event loop where there is none.
"""

import json
import os
import socket
import sys
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from inspect import isawaitable, signature
from typing import Annotated

import httpx

from idempotency_pg import current_lease
from idempotency_pg._coroutines import run_now

LEASE = timedelta(seconds=2)
ROUTES = {
    "orders": {"lease": LEASE, "kind": "order"},
    "other": {"lease": LEASE, "kind": "other"},
    "expiring": {"lease": LEASE, "kind": "other", "ttl": timedelta(seconds=1)},
    "brief": {"lease": LEASE, "renew_for": timedelta(0)},
}
POOL = {"pool_size": 5, "max_overflow": 0, "pool_timeout": 180}
CLIENT = {
    "base_url": os.environ["PROVIDER_URL"],
    "timeout": None,
    "trust_env": False,
    "verify": False,  # It is plain HTTP on the loopback, and loading certificates takes time.
    "limits": httpx.Limits(max_connections=None, max_keepalive_connections=0),
}


async def done(result):
    return await result if isawaitable(result) else result


async def place_order(lease, *, provider, write, respond, atomic=nullcontext, commit=lambda: None):
    order = lease.request.json()
    mark = order["mark"]

    def fit(function):
        is_async = isinstance(provider, httpx.AsyncClient)
        return function if is_async else lambda value: run_now(function(value))

    async def is_busy(point):
        told = (await done(provider.post(f"/points/{point}", content=mark))).text
        if told == "throw":
            raise RuntimeError(f"told to throw at {point}")
        return told == "busy"

    async def charge(key):
        form, headers = {"amount": order["amount"], "description": mark}, {"Idempotency-Key": key}
        reply = await done(provider.post("/v1/charges", data=form, headers=headers))
        return (
            {"declined": True}
            if reply.status_code == 402
            else {"id": reply.raise_for_status().json()["id"]}
        )

    async def capture(key):
        path = f"/v1/charges/{charged['id']}/capture"
        (await done(provider.post(path, headers={"Idempotency-Key": key}))).raise_for_status()

    async def note_capture(_):
        await done(write(f"{mark}-captured"))
        await is_busy("capturing")

    await is_busy("begun")
    charged = await done(lease.step("charge", fit(charge)))
    if "declined" in charged:
        return respond(charged, 402)
    await is_busy("charged")
    await done(lease.step("capture", fit(capture), fit(note_capture)))
    if await is_busy("captured"):
        return respond({}, 503)
    with atomic():
        body = {"id": await done(write(mark)), "charge": charged["id"]}
        response = await done(
            lease.finish(respond(body, 503 if await is_busy("finishing") else 201))
        )
    await done(commit())
    await is_busy("finished")
    return response


def job_options(headers):
    age = (
        {"max_age": timedelta(seconds=float(headers["X-Max-Age"]))}
        if "X-Max-Age" in headers
        else {}
    )
    return {"kind": "order", "lease": LEASE, **age}


def counts(completion):
    return {**completion._asdict(), "overdue": completion.overdue}


def found(state):
    return {"status": state.status, "steps": state.steps}


def django_app(driver):
    os.environ.update(DJANGO_SETTINGS_MODULE="services.settings", DJANGO_DRIVER=driver, SERVING="1")
    from django.conf import settings

    if pool := settings.DATABASES["default"].get("OPTIONS", {}).get("pool"):
        pool["max_size"] = 5

    from django.core.wsgi import get_wsgi_application
    from django.db import connection
    from django.db.transaction import atomic
    from django.http import HttpResponse, JsonResponse
    from django.urls import path

    app = get_wsgi_application()
    from idempotency_pg.django import complete_abandoned, idempotent, lookup

    from .django_service import Work, count

    def write(mark):
        return Work.objects.create(mark=mark).id

    def respond(body, status=200):
        return JsonResponse(body, status=status)

    provider = httpx.Client(**CLIENT)

    def order(lease):
        # Django keeps a connection until the response, but the suite parks requests before that.
        tools = {"write": write, "respond": respond, "atomic": atomic, "commit": connection.close}
        return run_now(place_order(lease, provider=provider, **tools))

    guard = partial(idempotent, scope=lambda request: request.headers["X-User"])
    plain = guard()(lambda request: respond({"id": write(json.loads(request.body)["mark"])}, 201))

    def either(options):
        leased = guard(**options)(lambda request: order(current_lease()))
        return lambda request: (plain if "X-Plain" in request.headers else leased)(request)

    def complete(request):
        return respond(counts(complete_abandoned(order, **job_options(request.headers))))

    def occupy(request):
        with atomic():
            provider.post("/points/occupied", content=request.body)
        return HttpResponse(status=204)

    def look(request):
        return respond(found(lookup(request.headers["X-Key"], scope=request.headers["X-User"])))

    settings.ROOT_URLCONF = (
        *(path(name, either(options)) for name, options in ROUTES.items()),
        path("complete", complete),
        path("occupy", occupy),
        path("lookup", look),
        path("work", count),
    )
    return app


def work_statements():
    from sqlalchemy import text

    return (
        text("INSERT INTO work (mark) VALUES (:mark) RETURNING id"),
        text("SELECT count(*) FROM work WHERE mark = :mark"),
    )


def flask_app(driver):
    from flask import Flask, request
    from flask_sqlalchemy import SQLAlchemy

    from idempotency_pg.flask import complete_abandoned, idempotent
    from idempotency_pg.sqlalchemy import lookup

    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = f"postgresql+{driver}://"
    session = SQLAlchemy(app, engine_options=POOL).session
    provider, (insert, count) = httpx.Client(**CLIENT), work_statements()

    def write(mark):
        return session.scalar(insert, {"mark": mark})

    def order(lease):
        tools = {"write": write, "respond": lambda *value: value, "commit": session.commit}
        return run_now(place_order(lease, provider=provider, **tools))

    guard = partial(idempotent, scope=lambda: request.headers["X-User"])
    plain = guard()(lambda: ({"id": write(request.json["mark"])}, 201))
    leased = {name: guard(**each)(lambda: order(current_lease())) for name, each in ROUTES.items()}

    @app.post("/<name>")
    def either(name):
        return (plain if "X-Plain" in request.headers else leased[name])()

    @app.post("/complete")
    def complete():
        return counts(complete_abandoned(session, order, **job_options(request.headers)))

    @app.post("/occupy")
    def occupy():
        session.connection()
        provider.post("/points/occupied", content=request.get_data())
        return "", 204

    @app.get("/lookup")
    def look():
        return found(lookup(session, request.headers["X-Key"], scope=request.headers["X-User"]))

    @app.get("/work")
    def work():
        return str(session.scalar(count, {"mark": request.headers["X-Mark"]}))

    return app


def fastapi_app(driver, is_async):
    import anyio
    from fastapi import Depends, FastAPI, Header, Request
    from fastapi.responses import JSONResponse
    from sqlalchemy import create_engine
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    from idempotency_pg.fastapi import IdempotentRoute, complete_abandoned, idempotent
    from idempotency_pg.sqlalchemy import lookup

    engine = (create_async_engine if is_async else create_engine)(f"postgresql+{driver}://", **POOL)
    provider = (httpx.AsyncClient if is_async else httpx.Client)(**CLIENT)
    insert, count = work_statements()

    async def get_session():
        session = (AsyncSession if is_async else Session)(engine)
        try:
            yield session
        finally:
            await done(session.close())

    def fit(function):
        def without_loop(*args, **kwargs):
            return run_now(function(*args, **kwargs))

        without_loop.__signature__ = signature(function)
        return function if is_async else without_loop

    def order(session, lease):
        def write(mark):
            return session.scalar(insert, {"mark": mark})

        tools = {"write": write, "respond": JSONResponse, "commit": session.commit}
        return place_order(lease, provider=provider, **tools)

    given, Given = Depends(get_session), Annotated[str, Header()]
    leased, plain = FastAPI(), FastAPI()
    leased.router.route_class = plain.router.route_class = IdempotentRoute
    guard = partial(
        idempotent, scope=lambda request: request.headers["X-User"], session=get_session
    )

    async def leased_order(session=given):
        return await order(session, current_lease())

    for name, options in ROUTES.items():
        leased.post(f"/{name}")(guard(**options)(fit(leased_order)))

    @plain.post("/orders", status_code=201)
    @guard()
    @fit
    async def plain_order(body: dict, session=given):
        return {"id": await done(session.scalar(insert, body))}

    @leased.post("/complete")
    @fit
    async def complete(request: Request, session=given):
        async def function(lease):
            return await order(session, lease)

        completion = complete_abandoned(session, fit(function), **job_options(request.headers))
        return counts(await done(completion))

    async def read_body(request: Request):
        return await request.body()

    @leased.post("/occupy", status_code=204)
    @fit
    async def occupy(body: Annotated[bytes, Depends(read_body)], session=given):
        await done(session.connection())
        await done(provider.post("/points/occupied", content=body))

    @leased.get("/lookup")
    @fit
    async def look(x_key: Given, x_user: Given, session=given):
        return found(await done(lookup(session, x_key, scope=x_user)))

    @leased.get("/work")
    @fit
    async def work(x_mark: Given, session=given):
        number = await done(session.scalar(count, {"mark": x_mark}))
        await done(session.rollback())
        return number

    async def app(scope, receive, send):
        # Each waiting request of a synchronous view has a thread.
        anyio.to_thread.current_default_thread_limiter().total_tokens = 250
        await (plain if b"x-plain" in dict(scope["headers"]) else leased)(scope, receive, send)

    return app


def main(framework, driver):
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print("port", listener.getsockname()[1], flush=True)
    if framework.startswith("fastapi"):
        import uvicorn

        app = fastapi_app(driver, framework == "fastapi-async")
        uvicorn.Server(uvicorn.Config(app, access_log=False, lifespan="off")).run([listener])
    else:
        from werkzeug.serving import make_server

        app = (django_app if framework == "django" else flask_app)(driver)
        make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno()).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
