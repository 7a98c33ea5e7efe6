"""What is particular to FastAPI. The shared suite covers the rest."""

import asyncio
import threading
from contextlib import suppress
from functools import wraps
from typing import Annotated

import httpx
import pytest
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Depends,
    FastAPI,
    Header,
    HTTPException,
    Request,
    UploadFile,
)
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from fastapi.testclient import TestClient
from pydantic import BaseModel
from services.sqlalchemy_routes import URL, Taken, Work
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from support import is_replay, refusal

from idempotency_pg.fastapi import IdempotentRoute, idempotent

guard = idempotent(scope=lambda request: "s")


def get_session():
    raise NotImplementedError("each test overrides it")


Db = Annotated[Session, Depends(get_session)]


class Order(BaseModel):
    id: int
    mark: str


@pytest.fixture
def engine(django_db_setup):
    engine = create_engine(URL, pool_size=2, max_overflow=0, pool_timeout=120)
    yield engine
    assert engine.pool.checkedout() == 0
    engine.dispose()


every_dependency = pytest.mark.parametrize("app", ["plain", "begin", "commit after"], indirect=True)


@pytest.fixture
def app(request, engine):
    """An application with one of the usual session dependencies."""
    style = getattr(request, "param", "plain")

    def session():
        factory = sessionmaker(engine)
        with factory.begin() if style == "begin" else factory() as session:
            yield session
            if style == "commit after":
                session.commit()

    app = FastAPI()
    app.router.route_class = IdempotentRoute
    app.dependency_overrides[get_session] = session
    return app


@pytest.fixture
def post(app, key):
    client = TestClient(app, headers={"Idempotency-Key": key})
    return lambda **kwargs: client.post("/", **kwargs)


@every_dependency
@pytest.mark.oldest
def test_commit_waits_for_the_key(app, post, key, rows, state):
    seen = []

    @app.post("/", response_model=Order, status_code=201)
    @guard
    def view(session: Db, tasks: BackgroundTasks):
        event.listen(session, "after_commit", lambda _: seen.append(("commit", rows(), state())))
        tasks.add_task(lambda: seen.append(("task", rows(), state())))
        session.add(work := Work(mark=key))
        session.commit()
        session.refresh(work)
        seen.append(("view", rows(), state()))
        return work

    first, retry = post(), post()
    assert (first.status_code, first.json()["mark"]) == (201, key)
    assert (is_replay(retry), retry.content) == (True, first.content)
    assert seen[:3] == [
        ("view", 0, "in_progress"),
        ("commit", 1, "completed"),
        ("task", 1, "completed"),
    ]
    assert [step for step, *_ in seen].count("task") == 1


def test_the_session_is_flushed_before_the_response_is_made(app, post, key, rows):
    @app.post("/", response_model=Order)
    @guard
    def view(session: Db):
        session.add(work := Work(mark=key))
        return work

    assert (post().json()["id"] > 0, rows()) == (True, 1)


@pytest.mark.parametrize("result", [{}, JSONResponse({})])
def test_a_constraint_error_at_the_flush_reaches_the_apps_handler(app, post, state, result):
    app.add_exception_handler(IntegrityError, lambda *_: JSONResponse("taken", 400))

    @app.post("/")
    @guard
    def view(session: Db):
        session.add(Taken(id=1))
        return result

    assert (post().json(), state()) == ("taken", "absent")


@pytest.mark.parametrize("roll_back", [False, True])
@every_dependency
def test_a_caught_integrity_error_is_stored(app, post, key, rows, roll_back):
    @app.post("/")
    @guard
    def view(session: Db, tasks: BackgroundTasks):
        session.add(Work(mark=key))
        session.flush()
        if not roll_back:
            tasks.add_task(pytest.fail, "the task of undone work ran")
        try:
            session.add(Taken(id=1))
            session.commit()
        except IntegrityError:
            if roll_back:
                session.rollback()
            return JSONResponse("taken", 400)

    first, retry = post(), post()
    assert (first.status_code, is_replay(first), rows()) == (400, False, 0)
    assert (retry.status_code, is_replay(retry), retry.json()) == (400, True, "taken")


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda session: session.get_transaction().rollback(), "a rollback"),
        (lambda session: session.connection().commit(), "of its own"),
        (lambda session: session.connection().rollback(), "of its own"),
        (lambda session: session.get_transaction().commit(), "of its own"),
    ],
)
@pytest.mark.edition
@pytest.mark.filterwarnings("ignore:transaction already deassociated")
def test_a_view_cannot_end_the_transaction(app, post, key, rows, state, caplog, end, cause):
    @app.post("/")
    @guard
    def view(session: Db):
        session.add(Work(mark=key))
        session.flush()
        end(session)

    assert (refusal(post()), rows(), state()) == ((500, "failed"), 0, "absent")
    assert cause in caplog.text


@every_dependency
@pytest.mark.oldest
def test_a_dependency_shares_the_transaction(app, post, key, rows):
    def user(session: Db) -> str:
        session.execute(text("SET LOCAL app.tenant = 'alice'"))
        session.add(Work(mark=key))
        return "s"

    @app.post("/")
    @idempotent(scope=user)
    def view(session: Db):
        return session.scalar(text("SHOW app.tenant"))

    assert (post().json(), is_replay(post()), rows()) == ("alice", True, 1)
    parameters = app.openapi()["paths"]["/"]["post"]["parameters"]
    assert [parameter["name"] for parameter in parameters] == ["Idempotency-Key"]


@every_dependency
def test_an_exception_or_invalid_input_is_not_stored(app, post, key, rows):
    @app.post("/")
    @guard
    def view(order: Order, session: Db):
        session.add(Work(mark=key))
        if order.id == 0:
            raise HTTPException(404)
        return order.mark

    assert [post(json=body).status_code for body in ({}, {"id": 0, "mark": ""})] == [422, 404]
    latin = {"Content-Type": "application/json; charset=latin1"}
    assert post(content=b'{"id": 1, "mark": "\\u0000\xe9"}', headers=latin).json() == "\0é"
    assert rows() == 1


def test_an_upload_replays_with_another_boundary(app, post):
    @app.post("/")
    @guard
    def view(file: UploadFile, session: Db):
        return file.file.read()

    first, retry = (post(files={"file": ("a.txt", b"text")}) for _ in range(2))
    assert (first.json(), is_replay(retry)) == ("text", True)


def test_a_file_is_stored(app, post, tmp_path):
    (file := tmp_path / "file").write_text("a\nb")

    @app.post("/")
    @guard
    def view(session: Db):
        return FileResponse(file)

    first, retry = post(), post()
    assert (first.text, retry.text, is_replay(retry)) == ("a\nb", "a\nb", True)


def test_a_response_that_cannot_be_sent_does_not_commit(app, post, key, rows, caplog):
    @app.post("/")
    @guard
    def view(session: Db):
        session.add(Work(mark=key))
        return JSONResponse({}, headers={"Location": "/\r\nX: y"})

    assert (refusal(post()), rows()) == ((500, "failed"), 0)
    assert "'location' has a character" in caplog.text


@every_dependency
def test_a_lost_connection_is_not_stored_as_a_decline(app, post, state):
    @app.post("/")
    @guard
    def view(session: Db):
        with suppress(Exception):
            session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
        return JSONResponse("failed", 400)

    assert refusal(post()) == (503, "unavailable")


@pytest.mark.parametrize("mode", ["conditional_savepoint", "create_savepoint"])
@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.oldest
def test_a_test_may_share_one_session_and_roll_it_back(
    app, post, engine, key, rows, state, mode, used_before
):
    @app.post("/")
    @guard
    def view(session: Db, request: Request):
        session.add(Work(mark=key))
        session.commit()

    with engine.connect() as connection, connection.begin() as outer:
        session = Session(connection, join_transaction_mode=mode)
        if used_before:
            session.get(Taken, 1)
        app.dependency_overrides[get_session] = lambda: session
        responses = [post(data={"b": "1", "a": a}) for a in "1121"]
        assert [response.status_code for response in responses] == [200, 200, 422, 200]
        assert outer.is_active
        assert session.query(Work).filter_by(mark=key).count() == 1
        session.close()
        outer.rollback()
    assert (rows(), state()) == (0, "absent")


def send_at_once(app, keys):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            posts = (client.post("http://test/", headers={"Idempotency-Key": key}) for key in keys)
            return await asyncio.gather(*posts)

    return asyncio.run(send())


def test_more_requests_than_threads_do_not_stall(app, key, rows):
    @app.post("/", response_model=Order)
    @guard
    def view(session: Db):
        session.add(work := Work(mark=key))
        return work

    responses = send_at_once(app, [f"{key}-{n}" for n in range(100)])
    assert ({response.status_code for response in responses}, rows()) == ({200}, 100)


def test_a_cancelled_request_frees_its_key(app, key, rows, state):
    async def get_async_session():
        async with AsyncSession(create_async_engine(URL, poolclass=NullPool)) as session:
            yield session

    @app.post("/")
    @guard
    async def view(session: Annotated[AsyncSession, Depends(get_async_session)]):
        session.add(Work(mark=key))
        await session.commit()
        asyncio.current_task().cancel()
        await asyncio.sleep(120)

    with pytest.raises(asyncio.CancelledError):
        send_at_once(app, [key])
    assert (rows(), state()) == (0, "absent")


def test_a_timeout_leaves_no_thread_behind_with_the_key(app, key, rows, state):
    started, cancelled, ended = (threading.Event() for _ in range(3))

    def slow_scope(request):
        started.set()
        cancelled.wait(180)
        return "s"

    def note_end(view):
        @wraps(view)
        def noted(**kwargs):
            try:
                return view(**kwargs)
            finally:
                ended.set()

        return noted

    @app.post("/")
    @note_end
    @idempotent(scope=slow_scope)
    def view(session: Db):
        session.add(Work(mark=key))
        session.commit()

    async def time_out():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            post = client.post("http://test/", headers={"Idempotency-Key": key})
            task = asyncio.create_task(post)
            await asyncio.to_thread(started.wait, 180)
            task.cancel()
            # Some versions leave the thread behind at once, and others wait for it.
            await asyncio.wait([task], timeout=1)
            cancelled.set()
            await asyncio.wait([task])
            assert await asyncio.to_thread(ended.wait, 180)

    asyncio.run(time_out())
    assert (rows(), state()) == (0, "absent")


def test_misuse_is_refused(app, post):
    with pytest.raises(TypeError, match="below the decorator of the route"):
        guard(app.post("/above")(lambda: None))
    with pytest.raises(TypeError, match="cannot yield"):
        guard(lambda: (yield))

    async def mixed(session: Db): ...

    def named(user: Annotated[str, Depends(lambda: "alice")]): ...

    for view in lambda: None, mixed, named:
        with pytest.raises(TypeError, match="exactly one session"):
            app.post("/")(guard(view))

    plain = FastAPI()
    plain.post("/")(guard(lambda: None))
    with pytest.raises(TypeError, match="route_class"):
        TestClient(plain).post("/")


@pytest.mark.oldest
def test_what_a_before_commit_hook_writes_commits_with_the_key(app, post, key, rows, state):
    @app.post("/")
    @guard
    def view(session: Db):
        event.listen(session, "before_commit", lambda _: session.add(Taken(id=1)), once=True)
        session.add(Work(mark=key))

    assert (post().status_code, rows(), state()) == (500, 0, "absent")


def test_without_a_key_the_view_cannot_commit_either(app, key, rows):
    @app.post("/")
    @idempotent(scope=lambda request: "s", required=False)
    def view(session: Db):
        session.add(Work(mark=key))
        session.commit()
        session.connection().commit()

    assert (refusal(TestClient(app).post("/")), rows()) == ((500, "failed"), 0)


def test_the_engines_isolation_level_holds(app, post, engine):
    engine.update_execution_options(isolation_level="REPEATABLE READ")

    @app.post("/")
    @guard
    def view(session: Db):
        return session.scalar(text("SHOW transaction_isolation"))

    assert post().json() == "repeatable read"


class Done(Exception):
    pass


@every_dependency
@pytest.mark.parametrize("error", [HTTPException(303, headers={"Location": "/paid"}), Done(303)])
def test_a_redirect_that_is_raised_after_a_commit_is_stored(app, post, key, rows, error):
    app.add_exception_handler(Done, lambda _, done: RedirectResponse("/paid", *done.args))

    @app.post("/")
    @guard
    def view(session: Db):
        session.add(Work(mark=key))
        session.commit()
        raise error

    first, retry = post(follow_redirects=False), post(follow_redirects=False)
    assert (first.status_code, first.headers["Location"], is_replay(first)) == (303, "/paid", False)
    assert (retry.status_code, retry.headers["Location"], is_replay(retry)) == (303, "/paid", True)
    assert rows() == 1


@pytest.mark.parametrize(
    ("inside", "status", "kept"),
    [(False, 303, 1), (True, 303, 0), (False, 402, 1), (False, 503, 0)],
)
def test_an_exception_commits_only_with_a_final_status_after_a_commit(
    app, post, key, rows, state, inside, status, kept
):
    handled = []

    @app.exception_handler(Done)
    async def handle(_request, done):
        handled.append(done)
        return RedirectResponse("/", status)

    @app.post("/")
    @guard
    def view(session: Db):
        with session.begin():
            session.add(Work(mark=key))
            if inside:
                raise Done
        raise Done

    assert (post(follow_redirects=False).status_code, rows(), len(handled)) == (status, kept, 1)
    assert state() == ("completed" if kept else "absent")


def test_of_several_sessions_one_must_be_named(app, post, engine, key, rows):
    def get_replica():
        with Session(engine) as session:
            yield session

    def view(replica: Annotated[Session, Depends(get_replica)], session: Db):
        session.add(Work(mark=key))

    app.post("/")(idempotent(scope=lambda request: "s", session=get_session)(view))
    assert (post().status_code, is_replay(post()), rows()) == (200, True, 1)
    app.put("/")(guard(view))
    with pytest.raises(TypeError, match="session=get_session"):
        TestClient(app).put("/")


def test_a_session_for_each_thread_is_refused(app, post, engine):
    app.dependency_overrides[get_session] = lambda: scoped_session(sessionmaker(engine))

    @app.post("/")
    @guard
    def view(session: Db):
        pytest.fail("the view ran")

    with pytest.raises(TypeError, match="share their threads"):
        post()


@pytest.mark.oldest
def test_the_key_and_the_refusals_are_in_the_openapi_document():
    router = APIRouter(route_class=IdempotentRoute)

    @router.post("/plain", responses={409: {"description": "Sold out."}})
    @guard
    def plain(order: Order, session: Db): ...

    @router.post("/declared")
    @idempotent(scope=lambda request: "s", header="X-Key", format_problem=print)
    def declared(x_key: Annotated[str, Header()], session: Db): ...

    app = FastAPI()
    app.include_router(router)
    first, second = (path["post"] for path in app.openapi()["paths"].values())
    [parameter] = first["parameters"]
    assert (parameter["name"], parameter["required"]) == ("Idempotency-Key", True)
    assert set(first["responses"]) == {"200", "400", "409", "413", "415", "422", "503"}
    assert first["responses"]["409"]["description"] == "Sold out."
    assert set(first["responses"]["422"]["content"]) == {
        "application/json",
        "application/problem+json",
    }
    assert [parameter["name"] for parameter in second["parameters"]] == ["x-key"]
    assert "content" not in second["responses"]["409"]


def through_the_scope(session: Db) -> str:
    sessions.append(session)
    return "s"


def through_the_route(session: Db):
    sessions.append(session)


sessions = []


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("scope", "dependencies"),
    [(through_the_scope, []), (lambda request: "s", [Depends(through_the_route)])],
)
def test_the_session_may_come_from_outside_the_view(app, post, key, rows, scope, dependencies):
    @app.post("/", dependencies=dependencies)
    @idempotent(scope=scope)
    def view():
        sessions[-1].add(Work(mark=key))

    assert (post().status_code, is_replay(post()), rows()) == (200, True, 1)
