"""FastAPI, with synchronous views and engines or with asynchronous ones."""

from typing import Annotated

from anyio.to_thread import current_default_thread_limiter
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import PlainTextResponse, Response, StreamingResponse
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from idempotency_pg.fastapi import IdempotencyMiddleware

from .options import IS_ON, middleware_options
from .script import TRY_AGAIN, Refused, Script, description, run_now
from .sqlalchemy_orm import Orm, Work, engine_options, lacks
from .sqlalchemy_routes import FUNCTIONS, ROWS

METHODS = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]
Given = Annotated[str, Header()]


def to_response(script, stream):
    if script.streamed is None:
        response = Response(script.body, script.status, media_type="application/json")
    else:
        response = StreamingResponse(stream(), script.status, media_type="text/plain")
    for name, value in script.headers:
        response.headers.append(name, value)
    return response


def sync_views(engine, second):
    def get_session():
        with Session(engine) as session:
            yield session

    def write_at_teardown(x_mark: Given):
        with Session(engine) as session, session.begin():
            yield
            session.add(Work(mark=x_mark))

    def own(name: str, x_mark: Given, session: Annotated[Session, Depends(get_session)]):
        return [FUNCTIONS[name](x_mark, session, second)]

    def run_script(x_script: Given):
        try:
            script = run_now(Script(Orm(engine), x_script).start())
        except Refused as refused:
            raise HTTPException(refused.status) from None
        return to_response(script, script.stream)

    return write_at_teardown, own, run_script


def async_views(engine, second):
    async def get_session():
        async with AsyncSession(engine) as session:
            yield session

    async def write_at_teardown(x_mark: Given):
        async with AsyncSession(engine) as session, session.begin():
            yield
            session.add(Work(mark=x_mark))

    async def own(name: str, x_mark: Given, session: Annotated[AsyncSession, Depends(get_session)]):
        return [await session.run_sync(lambda s: FUNCTIONS[name](x_mark, s, second.sync_engine))]

    async def run_script(x_script: Given):
        try:
            script = await Script(Orm(engine), x_script).start()
        except Refused as refused:
            raise HTTPException(refused.status) from None
        return to_response(script, script.stream_async)

    return write_at_teardown, own, run_script


async def echo(request: Request):
    is_json = request.headers["Content-Type"] == "application/json"
    fields = await (request.json() if is_json else request.form())
    return PlainTextResponse(fields["text"], 201)


def member(name):
    async def read(request):
        return (await request.json())[name]

    return read


def answering_after_the_teardown(app):
    """FastAPI answers first, and the suite looks for the rows as soon as it has an answer."""

    async def serve(scope, receive, send):
        # Each waiting request of a synchronous view has a thread, and a crowd needs more than 40.
        current_default_thread_limiter().total_tokens = 250
        if not scope["path"].startswith("/own/"):
            return await app(scope, receive, send)
        messages = []

        async def keep(message):
            messages.append(message)

        await app(scope, receive, keep)
        for message in messages:
            await send(message)

    return serve


def make_app(driver, is_async, keys):
    make, views = (create_async_engine, async_views) if is_async else (create_engine, sync_views)
    engine, second = (make(f"postgresql+{driver}://", **engine_options(driver)) for _ in range(2))
    write_at_teardown, own, run_script = views(engine, second)

    app = FastAPI()
    app.get("/suite")(lambda: description(lacks(driver), {**ROWS, "teardown": [""]}))
    app.post("/echo")(echo)
    teardown = [Depends(write_at_teardown)]
    app.post("/own/teardown", status_code=TRY_AGAIN, dependencies=teardown)(lambda: [])
    app.post("/own/{name}", status_code=TRY_AGAIN)(own)
    app.api_route("/{_:path}", methods=METHODS)(run_script)
    if IS_ON:
        options = middleware_options(lambda request: request.url.path, member)
        given = make(f"postgresql+{driver}:///{keys}") if keys else engine
        app.add_middleware(IdempotencyMiddleware, engine=given, **options)
    return answering_after_the_teardown(app)
