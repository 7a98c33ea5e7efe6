"""What is particular to Python's middleware. The shared suite has the comparison and the kills."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from datetime import timedelta
from typing import Annotated

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.asgi import ASGIHandler
from django.db import IntegrityError, connection, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.test import TestCase, override_settings
from django.urls import path
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from flask import Flask
from rest_framework import authentication, decorators, permissions, response, test
from services import django_service
from shops import (  # noqa: F401
    DjangoShop,
    FastAPIShop,
    FlaskShop,
    engine,
    only,
    only_django,
    scope,
    shop,
)
from sqlalchemy import NullPool, create_engine, event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support import is_replay, refusal, round_trips, upload, wait_until
from workers import Work

from idempotency_pg import LeaseLost, aio, apart, provider_key, spend
from idempotency_pg._db.link import known_facts
from idempotency_pg._sql import calls
from idempotency_pg.fastapi import IdempotencyMiddleware
from idempotency_pg.flask import Idempotency

# ruff: noqa: F811
pytestmark = pytest.mark.oldest

MIDDLEWARE = "idempotency_pg.django.IdempotencyMiddleware"


@pytest.mark.edition
@pytest.mark.parametrize(
    ("writes", "status", "is_stored"),
    [(True, 201, True), (True, None, True), (False, 200, True), (False, 400, False)],
)
def test_what_a_retry_gets(shop, rows, state, writes, status, is_stored):
    def view():
        shop.execute("SELECT 1")
        if writes:
            shop.write()
            assert rows() == 1
        return shop.respond({"got": shop.body().decode()}, status or 1 / 0)

    post = shop.middleware(view)
    first, retry = (post(content=b'{"a":  1}') for _ in range(2))
    assert (first.status_code, retry.status_code) == (status or 500,) * 2
    assert (retry.text, is_replay(retry), rows()) == (first.text, is_stored, writes)
    assert state() == ("completed" if is_stored else "absent")
    assert status is None or first.json() == {"got": '{"a":  1}'}


@pytest.mark.parametrize(("is_apart", "after"), [(False, "completed"), (True, "absent")])
def test_a_write_on_any_connection_spends_unless_apart(shop, key, rows, state, is_apart, after):
    def view():
        with apart() if is_apart else nullcontext():
            shop.elsewhere(f"SELECT write_mark('{key}')")
        return shop.respond({}, 503)

    assert (shop.middleware(view)().status_code, rows(), state()) == (503, 1, after)


@pytest.mark.parametrize("get_scope", [lambda request: None, lambda request: {}["user"]])
def test_nobody_may_read_but_not_write(shop, rows, state, caplog, get_scope):
    def view():
        shop.execute("SELECT 1")
        return shop.respond({"id": shop.write()} if shop.body() else {}, 401)

    post = shop.middleware(view, scope=get_scope)
    assert (post(content=b"").status_code, post().status_code) == (401, 500)
    assert (rows(), state()) == (0, "absent")
    logged = [record.message for record in caplog.records if record.name == "idempotency_pg"]
    assert ["names nobody" in message for message in logged] == [True]


@only_django
def test_nobody_may_read_through_a_cursor(shop):
    """A form does so for the choices of a foreign key."""

    def view():
        return shop.respond({"users": len(list(User.objects.filter(pk=0).iterator()))}, 401)

    assert shop.middleware(view, scope=lambda request: None)().status_code == 401


@only_django
@pytest.mark.edition
def test_a_change_of_the_lease_waits_for_a_commit_that_counts_on_its_row(shop, rows, monkeypatch):
    threads, make_spend = [], calls.spend

    def change_meanwhile(*arguments, **options):
        threads.append(threading.Thread(target=copy_context().run, args=(provider_key, "charge")))
        threads[0].start()
        threads[0].join(0.3)  # A change that does not wait has time to come first.
        return make_spend(*arguments, **options)

    def view():
        with transaction.atomic():
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            shop.write()
        threads[0].join()
        return shop.respond({}, 201)

    monkeypatch.setattr(calls, "spend", change_meanwhile)
    assert (shop.middleware(view)().status_code, rows()) == (201, 1)


@pytest.fixture
def timed_out(shop):
    """Posts to a view that answers 504, and gives the context in which its work may go on."""
    contexts = []

    def view():
        contexts.append(copy_context())
        return shop.respond({}, 504)

    return shop.middleware(view), contexts


def test_work_that_outlives_a_timeout_can_still_call_a_provider_and_spend(timed_out, state):
    post, contexts = timed_out
    assert (post().status_code, post().status_code, state()) == (504, 504, "absent")
    first, second = (context.run(provider_key, "charge") for context in contexts)
    assert first == second is not None
    contexts[0].run(spend)
    assert refusal(post()) == (500, "interrupted")


@only(FlaskShop, FastAPIShop)
def test_no_write_slips_by_while_the_key_is_being_freed(
    shop, timed_out, key, rows, state, monkeypatch
):
    (post, contexts), forget = timed_out, calls.forget

    def write_and_forget(*args):
        with suppress(LeaseLost):
            contexts[0].copy().run(shop.elsewhere, f"SELECT write_mark('{key}')")
        return forget(*args)

    monkeypatch.setattr(calls, "forget", write_and_forget)
    assert (post().status_code, rows(), state()) == (504, 0, "absent")


@only_django
@pytest.mark.parametrize("level", [r"read\ committed", "serializable"])
def test_the_lease_is_renewed_during_a_long_statement(shop, other, key, rows, level, monkeypatch):
    until = "SELECT lease_expires_at FROM idempotency.keys WHERE key = %s"
    has_begun, renewed = threading.Event(), []

    def unlock_after_a_renewal():
        try:
            has_begun.wait(60)
            first = other.execute(until, [key]).fetchone()
            wait_until(lambda: other.execute(until, [key]).fetchone() != first)
            renewed.append(True)
        finally:
            other.execute("SELECT pg_advisory_unlock(32)")

    def view():
        has_begun.set()
        shop.execute(f"SELECT pg_advisory_xact_lock(32), write_mark('{key}')")
        return shop.respond({}, 201)

    known_facts.clear()
    shop.request.addfinalizer(known_facts.clear)
    monkeypatch.setenv("PGOPTIONS", f"-c default_transaction_isolation={level}")
    connection.close()
    other.execute("SELECT pg_advisory_lock(32)")
    (thread := threading.Thread(target=unlock_after_a_renewal)).start()
    status = shop.middleware(view, lease=timedelta(seconds=1))().status_code
    thread.join()
    assert (status, rows(), renewed) == (201, 1, [True])


@only(FlaskShop)
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_two_phase_transaction_that_is_never_prepared_spends(shop, key, rows, state, driver):
    def view():
        with create_engine(f"postgresql+{driver}://", poolclass=NullPool).connect() as db:
            begun = db.begin_twophase()
            db.execute(text(f"SELECT write_mark('{key}')"))
            begun.commit()
        return shop.respond({}, 503)

    assert (shop.middleware(view)().status_code, rows(), state()) == (503, 1, "completed")


def test_a_request_that_is_cancelled_during_its_claim_lets_the_lease_run_out(engine, key, state):
    app, is_claiming, may_claim = FastAPI(), threading.Event(), threading.Event()
    app.add_middleware(
        IdempotencyMiddleware, engine=engine, scope=scope, lease=timedelta(seconds=1)
    )
    event.listen(engine, "connect", lambda *_: (is_claiming.set(), may_claim.wait(180)))

    async def main():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
        task = asyncio.create_task(client.post("http://test/", headers={"Idempotency-Key": key}))
        await asyncio.to_thread(is_claiming.wait, 180)
        task.cancel()
        await asyncio.sleep(0)
        may_claim.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(wait_until, lambda: state() == "abandoned")

    asyncio.run(main())


@only(FastAPIShop)
def test_an_option_may_read_the_form(shop, rows):
    async def card(request):
        return shop.key + (await request.form())["card"]

    def view():
        return shop.respond({"id": shop.write(), "got": shop.body().decode()}, 201)

    post = shop.middleware(view, key=card, ttl=timedelta(days=1))
    assert (post().json()["got"], is_replay(post()), rows()) == ("card=%C3%A9", True, 1)


def test_a_stream_is_copied_and_its_writes_count(shop, key, rows):
    def chunks():
        yield b"a"
        shop.elsewhere(f"SELECT write_mark('{key}')")
        yield b"b"

    def view():
        stream = shop.stream(chunks())
        stream.status_code = 400
        return stream

    post = shop.middleware(view)
    first, retry = post(), post()
    assert (first.text, retry.text, is_replay(retry), rows()) == ("ab", "ab", True, 1)


def test_a_response_past_the_limit_is_sent_and_its_retry_is_interrupted(shop, rows):
    post = shop.middleware(lambda: shop.write() and shop.stream(iter([bytes(1 << 20)] * 17)))
    assert len(post().content) == 17 << 20
    assert (refusal(post()), rows()) == ((500, "interrupted"), 1)


def test_a_route_keeps_its_own_guard(shop, rows):
    heard = []
    post = shop.middleware(
        lambda: shop.respond({"id": shop.write()}, 201),
        guard={"scope": scope, "request": lambda request: 1},
        on_outcome=heard.append,
    )
    assert (post(json=1).status_code, is_replay(post(json=2)), rows(), heard) == (201, True, 1, [])


@only(DjangoShop, FlaskShop)
def test_a_guard_that_is_out_of_sight_takes_the_key_over(shop, rows, state):
    def hide(view):
        guarded = shop.decorator(scope=scope)(view)
        return lambda *request: guarded(*request)

    shop.add_middleware(scope=scope)
    post = shop.serve(hide, lambda: shop.respond({"id": shop.write()}, 503))
    assert (post().status_code, rows(), state()) == (503, 0, "absent")


@pytest.mark.edition
def test_a_provider_key_is_the_same_in_each_attempt_and_keeps_the_key(shop, other, key):
    keys, statuses = [], iter([200, 503, 402])

    def view():
        keys.append(provider_key("charge"))
        return shop.respond({}, next(statuses))

    post = shop.middleware(view)
    sent = post({}), post(), post(json="another"), post(), post()
    assert [each.status_code for each in sent] == [200, 503, 422, 402, 402]
    assert [each and len(each) for each in keys] == [None, 36, 36]
    assert keys[1] == keys[2]
    days = "SELECT extract(day FROM expires_at - now()) FROM idempotency.keys WHERE key = %s"
    assert other.execute(days, [key]).fetchone()[0] == 59


@pytest.mark.edition
def test_sqlalchemy_gets_three_more_round_trips(engine, key, tmp_path):
    pgconns, app = [], Flask("shop")
    event.listen(engine, "connect", lambda driver, _: pgconns.append(driver.pgconn))
    Idempotency(app, engine=engine, scope=scope)

    @app.post("/")
    def view():
        with engine.begin() as db:
            db.execute(text(f"SELECT write_mark('{key}')"))
        return "ordered"

    counts = []
    for headers in {"Idempotency-Key": key + "-warm"}, {}, {"Idempotency-Key": key}:
        with round_trips(list(pgconns), tmp_path) as counted:
            assert app.test_client().post("/", headers=headers).text == "ordered"
        counts += counted
    assert (len(pgconns), counts[1:]) == (2, [3, 6])


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
def test_an_async_engine(django_db_setup, key, rows, state, driver):
    app, keys = FastAPI(), []
    engine = create_async_engine(f"postgresql+{driver}://", poolclass=NullPool)
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=scope)

    def in_a_thread():
        keys.append(provider_key("charge"))

    @app.post("/", dependencies=[Depends(in_a_thread)])
    async def view():
        with pytest.raises(TypeError, match=r"idempotency_pg\.aio"):
            spend()
        keys.append(await aio.provider_key("charge"))
        async with AsyncSession(engine) as session:
            session.add(Work(mark=key))
            await session.commit()
        return JSONResponse({}, 503)

    first, retry = (TestClient(app).post("/", headers={"Idempotency-Key": key}) for _ in range(2))
    assert (first.status_code, is_replay(retry), rows()) == (503, True, 1)
    assert keys[0] == keys[1] is not None


@pytest.mark.parametrize(
    ("sql", "status", "after"),
    [("SELECT write_mark('')", 400, "completed"), ("INSERT INTO taken VALUES (1)", 201, "absent")],
)
def test_fastapi_waits_for_a_commit_in_the_teardown(engine, key, state, sql, status, after):
    app = FastAPI()
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=scope)

    def get_session():
        with Session(engine) as session:
            yield session
            session.execute(text(sql))
            session.commit()

    @app.post("/")
    def view(session: Annotated[Session, Depends(get_session)]):
        return JSONResponse({}, status)

    client = TestClient(app, raise_server_exceptions=False)
    assert client.post("/", headers={"Idempotency-Key": key}).json() == {}
    assert state() == after


def test_a_slow_background_task_does_not_hold_up_the_response(engine, key, state):
    app, was_sent = FastAPI(), threading.Event()
    app.add_middleware(IdempotencyMiddleware, engine=engine, scope=scope)
    waits = []

    @app.post("/")
    def view(tasks: BackgroundTasks):
        tasks.add_task(lambda: waits.append(was_sent.wait(120)))

    async def noting(scope, receive, send):
        async def note(message):
            await send(message)
            if message["type"] == "http.response.body":
                was_sent.set()

        await app(scope, receive, note)

    assert TestClient(noting).post("/", headers={"Idempotency-Key": key}).status_code == 200
    assert (waits, state()) == ([True], "completed")


def test_what_cannot_be_watched_is_refused_at_the_start(other, settings):
    with pytest.raises(TypeError, match="through SQLAlchemy"):
        IdempotencyMiddleware(None, engine=other, scope=scope)
    with pytest.raises(TypeError, match="Flask-SQLAlchemy"):
        Idempotency(Flask("shop"), scope=scope)
    with pytest.raises(Exception, match="PostgreSQL"):
        Idempotency(engine=create_engine("sqlite://"), scope=scope)
    with pytest.raises(TypeError, match="no option 'isolation'"):
        Idempotency(scope=scope, isolation="serializable")
    settings.MIDDLEWARE = [MIDDLEWARE]
    with pytest.raises(ImproperlyConfigured, match="user_id"):
        ASGIHandler()


@only_django
@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_a_commit_that_fails_spends_nothing(shop, state, block):
    def view():
        with apart():
            connection.cursor().execute("CREATE TEMP TABLE t (n int UNIQUE INITIALLY DEFERRED)")
        with pytest.raises(IntegrityError), block():
            connection.cursor().execute("INSERT INTO t VALUES (1), (1)")
        return shop.respond({"n": shop.execute("SELECT count(*) FROM t")}, 400)

    assert (shop.middleware(view)().status_code, state()) == (400, "absent")


@only_django
def test_an_upload_past_djangos_limit_on_memory_reaches_the_view(shop):
    shop.add_middleware(scope=scope)
    post = shop.serve(lambda _: lambda request: HttpResponse(request.FILES["file"].size), None)
    first, retry = (post(files={"file": upload(bytes(3_000_000))["file"]}) for _ in range(2))
    assert (first.text, is_replay(retry)) == ("3000000", True)


@only_django
def test_an_async_view_goes_on_when_its_client_leaves(shop, key, rows, state):
    async def chunks():
        yield str(await aio.provider_key("charge"))

    async def view(request):
        await django_service.Work.objects.acreate(mark=key)
        has_written.set()
        await may_end.wait()
        return HttpResponse("paid") if request.path == "/" else StreamingHttpResponse(chunks())

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(ASGIHandler())) as client:

            def post(name):
                return client.post(
                    f"http://testserver/{name}", headers={"Idempotency-Key": key + name}
                )

            first = asyncio.create_task(post(""))
            await has_written.wait()
            first.cancel()
            await asyncio.sleep(0)
            may_end.set()
            await asyncio.to_thread(wait_until, lambda: state() == "completed")
            return await post(""), await post("stream"), await post("stream")

    has_written, may_end = asyncio.Event(), asyncio.Event()
    shop.add_middleware(scope=scope)
    shop.settings.ROOT_URLCONF = path("", view), path("stream", view)
    retry, stream, again = asyncio.run(main())
    assert (retry.text, is_replay(retry), rows()) == ("paid", True, 2)
    assert (len(stream.text), again.text, is_replay(again)) == (36, stream.text, True)


@decorators.api_view(["POST"])
@decorators.authentication_classes(
    [authentication.SessionAuthentication, authentication.BasicAuthentication]
)
@decorators.permission_classes([permissions.IsAuthenticated])
def api_order(request):
    return response.Response(django_service.Work.objects.create(mark=request.data["mark"]).id)


@override_settings(
    MIDDLEWARE=[MIDDLEWARE],
    IDEMPOTENCY_PG={"scope": "idempotency_pg.django.user_id"},
    ROOT_URLCONF=(path("", api_order),),
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
)
class InTestCase(TestCase):
    client_class = test.APIClient

    def post(self, mark="a", **headers):
        return self.client.post("/", {"mark": mark}, headers={"Idempotency-Key": "k", **headers})

    def test_rest_framework_names_the_user(self):
        user = User.objects.create_user("alice", password="secret")
        assert self.post(Authorization="Basic YWxpY2U6d3Jvbmc=").status_code == 403
        first = self.post(Authorization="Basic YWxpY2U6c2VjcmV0")
        self.client.force_authenticate(user)
        assert (first.status_code, is_replay(self.post())) == (200, True)
        assert self.post("b").status_code == 422
        self.client.force_authenticate(User.objects.create_user("bob"))
        assert self.post("b").json() > first.json()


AT_ONCE = """
import asyncio, sys, fastapi, httpx
from sqlalchemy.ext.asyncio import create_async_engine
from idempotency_pg.fastapi import IdempotencyMiddleware
app, engine = fastapi.FastAPI(), create_async_engine("postgresql+asyncpg://")
app.add_middleware(IdempotencyMiddleware, engine=engine, scope=lambda request: "s")
app.post("/")(lambda: None)
async def main():
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    keys = [{"Idempotency-Key": sys.argv[1] + name} for name in "abcdef"]
    responses = await asyncio.gather(*(client.post("http://test/", headers=key) for key in keys))
    print({response.status_code for response in responses})
    await engine.dispose()
asyncio.run(main())
"""


def test_the_first_requests_may_come_at_once(django_db_setup, key):
    """In a process of its own, since a blocked event loop could not be stopped."""
    assert subprocess.check_output([sys.executable, "-c", AT_ONCE, key], timeout=180) == b"{200}\n"


@contextmanager
def manual_transaction():
    transaction.set_autocommit(False)
    yield
    transaction.commit()
    transaction.set_autocommit(True)


BLOCKS = {
    "atomic": transaction.atomic,
    "second": lambda: transaction.atomic("second"),
    "manual": manual_transaction,
}


def in_a_transaction(get_response):
    def middleware(request):
        with BLOCKS[request.headers["X-Block"]]():
            return get_response(request)

    return middleware


@only_django
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("user", ["s", None])
def test_it_refuses_a_key_inside_an_earlier_middlewares_transaction(
    shop, key, rows, caplog, block, user
):
    shop.add_middleware(scope=lambda request: user)
    shop.settings.MIDDLEWARE = [f"{__name__}.in_a_transaction", MIDDLEWARE]
    post = shop.serve(lambda view: view, lambda: shop.respond({"id": shop.write()}, 402))
    assert refusal(post({"Idempotency-Key": key, "X-Block": block})) == (500, "failed")
    assert "earlier middleware" in caplog.text
    assert (post({"X-Block": block}).status_code, rows()) == (402, 1)


@only_django
def test_a_later_middlewares_transaction_spends_the_key(shop, key, rows):
    shop.add_middleware(scope=scope)
    shop.settings.MIDDLEWARE = [MIDDLEWARE, f"{__name__}.in_a_transaction"]
    post = shop.serve(lambda view: view, lambda: shop.respond({"id": shop.write()}, 402))
    answers = [post({"Idempotency-Key": key, "X-Block": "atomic"}) for _ in range(2)]
    assert ([is_replay(answer) for answer in answers], rows()) == ([False, True], 1)


@only(DjangoShop, FlaskShop)
@pytest.mark.parametrize(("status", "retry"), [(200, 200), (403, 500)])
def test_a_write_that_follows_the_last_byte_commits_once(shop, key, rows, status, retry):
    def chunks():
        yield b"no"
        shop.elsewhere(f"SELECT write_mark('{key}')")

    length = {"Content-Length": "2"}
    post = shop.middleware(lambda: shop.stream(chunks(), status=status, headers=length))
    assert (post().status_code, post().status_code, rows()) == (status, retry, 1)
