"""The middleware's scope, taken from the application's own dependency."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.testclient import TestClient
from shops import engine  # noqa: F401
from sqlalchemy import exc, text
from support import is_replay

from idempotency_pg.fastapi import IdempotencyMiddleware, user_id

pytestmark = pytest.mark.oldest


async def current_user(request: Request, token: Annotated[str, Header()]):
    await request.body()
    if token == "no connection":
        raise exc.TimeoutError
    if token not in request.app.state.users:
        raise HTTPException(401)
    return SimpleNamespace(id=request.app.state.users[token])


@pytest.fixture
def app(engine, key, django_db_setup):  # noqa: F811
    app = FastAPI()
    app.state.users = {"old": 1, "new": 1, "other": 2}
    scope = user_id(current_user, public=["*/sign-up"])
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=scope, skip=["/login/"])

    def write(order: dict):
        with engine.begin() as connection:
            connection.execute(text("SELECT write_mark(:key)"), {"key": key})
        return order

    app.post("/orders", dependencies=[Depends(current_user)])(write)
    for path in "/api/sign-up", "/login", "/forgotten":
        app.post(path)(write)
    return app


@pytest.fixture
def post(app, key):
    def post(path, token="expired"):
        client = TestClient(app, raise_server_exceptions=False)
        response = client.post(path, json={}, headers={"Idempotency-Key": key, "Token": token})
        return response.status_code, is_replay(response)

    return post


def test_each_user_has_a_scope_whatever_the_token(post, rows):
    answers = [post("/orders", token) for token in ("old", "new", "other", "expired")]
    assert (answers, rows()) == ([(200, False), (200, True), (200, False), (401, False)], 2)


def test_a_database_that_fails_the_dependency_is_no_missing_user(post, rows):
    assert (post("/orders", "no connection"), rows()) == ((503, False), 0)


def test_an_override_of_the_dependency_counts(app, post):
    app.dependency_overrides = {current_user: lambda: "tester"}
    assert [post("/orders") for _ in range(2)] == [(200, False), (200, True)]


@pytest.mark.parametrize(
    ("path", "retry", "count"),
    [
        ("/api/sign-up", (200, True), 1),
        ("/login", (200, False), 2),
        ("/forgotten", (500, False), 0),
    ],
)
def test_a_route_without_a_user_is_public_or_skipped(post, rows, path, retry, count):
    post(path)
    assert (post(path), rows()) == (retry, count)


def test_a_single_pattern_is_not_taken_for_its_letters(engine):  # noqa: F811
    with pytest.raises(TypeError, match="list of"):
        user_id(current_user, public="*/sign-up")
    with pytest.raises(TypeError, match="list of"):
        IdempotencyMiddleware(None, engine=engine, scope=str, skip="*/login")


def test_the_view_gets_nothing_of_the_dependencys_first_run(engine, key, django_db_setup):  # noqa: F811
    runs, loops = [], []

    class User:
        @property
        def id(self):  # On an ORM's object, this may wait for a connection.
            with suppress(RuntimeError):
                loops.append(asyncio.get_running_loop())
            return 1

    def cached_user(request: Request):
        if not hasattr(request.state, "user"):
            runs.append(user := User())
            request.state.user = user
        return request.state.user

    app = FastAPI()
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=user_id(cached_user))
    app.post("/", dependencies=[Depends(cached_user)])(lambda: None)
    with TestClient(app) as client:
        assert client.post("/", headers={"Idempotency-Key": key}).status_code == 200
    assert (len(runs), loops) == (2, [])


def test_the_log_tells_why_the_dependency_gave_no_user(post, caplog):
    assert post("/forgotten") == (500, False)
    assert "status 401" in caplog.text
