"""The shared suite's service in FastAPI, with a Session or an AsyncSession."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import create_engine, func, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from idempotency_pg.fastapi import IdempotentRoute, idempotent

from .common import stripe_error
from .sqlalchemy_routes import ENGINES, Call, add_routes, count


def as_stripe(problem):
    return JSONResponse(stripe_error(problem), problem.status, problem.headers)


def user(x_user: Annotated[str, Header()]):
    return x_user


def session_dependency(driver, is_async, options):
    engine = (create_async_engine if is_async else create_engine)(
        f"postgresql+{driver}://", **options
    )

    def get_session():
        try:
            with Session(engine) as session:
                yield session
        finally:
            if "late" in session.info:
                context, function = session.info["late"]
                context.run(function)

    async def get_async_session():
        try:
            async with AsyncSession(engine) as session:
                yield session
        finally:
            if "late" in session.info:
                context, function = session.info["late"]
                await context.run(asyncio.create_task, greenlet_spawn(function))

    return Depends(get_async_session if is_async else get_session)


async def read_body(request: Request):
    return await request.body()


def member(name):
    async def read(request):
        return (await request.json())[name]

    return read


def as_view(handler, session_default, is_async):
    def respond(session, request, response, body):
        mark = request.headers["X-Mark"]
        call = Call(session, mark, request.path_params, request.query_params, body, is_async)
        result = handler(call)
        if isinstance(result, bytes):
            result = response = Response(result)
        response.status_code = call.status
        for header in call.headers:
            response.headers.append(*header)
        return result

    body_default = Depends(read_body)

    def view(request: Request, response: Response, session=session_default, body=body_default):
        return respond(session, request, response, body)

    async def async_view(
        request: Request, response: Response, session=session_default, body=body_default
    ):
        return await session.run_sync(respond, request, response, body)

    return async_view if is_async else view


def make_app(driver, is_async):
    app = FastAPI()
    app.router.route_class = IdempotentRoute
    sessions = {name: session_dependency(driver, is_async, o) for name, o in ENGINES.items()}

    def guarded(path, handler, engine="main", **options):
        view = idempotent(scope=user, **options)(as_view(handler, sessions[engine], is_async))
        app.add_api_route(path, view, methods=["POST", "PATCH"])

    @app.middleware("http")
    async def mark_seen(request, call_next):
        response = await call_next(request)
        response.headers.setdefault("Cache-Control", "public")
        response.headers["X-Seen"] = request.headers.get("X-Mark", "")
        return response

    @app.post("/seed", status_code=204)
    async def seed(request: Request, session=session_dependency("psycopg", True, {})):  # noqa: B008
        await session.execute(select(func.seed((await request.body()).decode())))
        await session.commit()

    app.add_api_route("/work", as_view(count, sessions["main"], is_async))
    add_routes(guarded, as_stripe, member)
    return app


sync_app = make_app("psycopg", is_async=False)
async_app = make_app("psycopg", is_async=True)
psycopg2_app = partial(make_app, "psycopg2", is_async=False)
asyncpg_app = partial(make_app, "asyncpg", is_async=True)
