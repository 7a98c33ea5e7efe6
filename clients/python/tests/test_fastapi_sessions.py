"""What a view can do with SQLAlchemy, on each driver. Flask shares the code under test."""

import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest
from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from services.sqlalchemy_routes import Base, Taken, Work
from sqlalchemy import Update, event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn
from stacks import Stack
from support import is_replay, refusal
from workers import HOUR

from idempotency_pg import current_lease
from idempotency_pg._db import pipeline

every_driver = pytest.mark.parametrize(
    "stack", ["psycopg", "psycopg2", "psycopg_async", "asyncpg"], indirect=True
)


@pytest.fixture
def stack(request, django_db_setup, key):
    with ExitStack() as cleanup:
        yield Stack(getattr(request, "param", "psycopg2"), key, cleanup)


@pytest.fixture
def pay(key):
    def pay(session):
        session.add(Work(mark=key))
        session.commit()

    return pay


@pytest.mark.oldest
@every_driver
def test_each_outcome_is_reported(stack, pay, rows, other, key):
    outcomes, failures = [], [HTTPException(503)]

    def view(session):
        pay(session)
        if failures:
            raise failures.pop()

    post = stack.serve(view, on_outcome=outcomes.append)
    with other.transaction(force_rollback=True):
        other.execute("SELECT idem_begin(%s, scope => 's')", [key])
        statuses = [post().status_code]
    statuses += [post(content=body).status_code for body in (b"", b"", b"", b"changed")]
    assert (statuses, rows()) == ([409, 503, 200, 200, 422], 1)
    assert outcomes == ["in_progress", "rolled_back", "new", "replay", "reused"]


@pytest.mark.parametrize("stack", ["psycopg", "psycopg_async"], indirect=True)
def test_psycopg_works_without_a_pipeline(stack, pay, rows, monkeypatch):
    monkeypatch.setattr("psycopg.capabilities.has_pipeline", lambda check=False: False)
    monkeypatch.delattr(pipeline, "_exchange")
    post = stack.serve(pay)
    assert (post().status_code, is_replay(post()), rows()) == (200, True, 1)


@pytest.mark.oldest
@pytest.mark.parametrize("stack", ["psycopg", "psycopg_async"], indirect=True)
@pytest.mark.parametrize(
    ("threshold", "is_pooled", "expected"), [(None, False, 2), (None, True, 0), (5, False, 0)]
)
def test_calls_are_prepared_only_to_be_kept(stack, pgbouncer, key, threshold, is_pooled, expected):
    count = text("SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'idempotency%'")
    port = {"port": pgbouncer} if is_pooled else {}
    engine = stack.engine(connect_args={"prepare_threshold": threshold, **port})
    post = stack.serve(lambda db: db.scalar(count), lambda: Session(engine), lambda _: None)
    counts = [post(headers={"Idempotency-Key": f"{key}-{n}"}).json() for n in range(4)]
    assert counts[-1] == expected


def test_the_adapters_import_no_driver_and_need_no_greenlet():
    program = """
import sys
sys.modules.update(psycopg=None, psycopg2=None, asyncpg=None, greenlet=None)
import idempotency_pg.fastapi, idempotency_pg.flask
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@every_driver
def test_the_isolation_level_holds_although_a_dependency_queries_first(stack):
    post = stack.serve(
        lambda session: session.scalar(text("SHOW transaction_isolation")), isolation="serializable"
    )
    assert (post().json(), is_replay(post())) == ("serializable", True)


def test_an_isolation_level_that_comes_too_late_is_refused(stack, pay, rows, caplog):
    with Session(stack.engine()) as session:
        session.get(Taken, 1)
        post = stack.serve(pay, lambda: session, isolation="repeatable read")
        assert (refusal(post()), rows()) == ((500, "failed"), 0)
    assert "already begun as read committed" in caplog.text


@pytest.mark.oldest
@every_driver
def test_an_autocommit_engine_is_refused(stack, pay, key, rows, caplog):
    engine = stack.engine(isolation_level="AUTOCOMMIT")
    post = stack.serve(pay, lambda: Session(engine), required=False)
    assert refusal(post()) == (500, "failed")
    del stack.client.headers["Idempotency-Key"]
    assert (refusal(post()), rows()) == ((500, "failed"), 0)
    assert "AUTOCOMMIT" in caplog.text

    engine = engine.execution_options(isolation_level="READ COMMITTED")
    assert (post().status_code, rows()) == (200, 1)
    assert (post(headers={"Idempotency-Key": key}).status_code, rows()) == (200, 2)


def test_the_views_own_network_error_is_not_the_databases(stack):
    def view(session):
        raise ConnectionRefusedError

    with pytest.raises(ConnectionRefusedError):
        stack.serve(view)()


@pytest.mark.oldest
@pytest.mark.parametrize("hidden", [False, True])
def test_a_write_through_another_bind_is_refused(stack, pay, key, rows, state, caplog, hidden):
    def hide(session):
        sql = f"DO $$BEGIN INSERT INTO work (mark) VALUES ('{key}'); END$$"
        session.execute(text(sql), bind_arguments={"mapper": Work})

    one, another = stack.engine(), stack.engine()
    post = stack.serve(hide if hidden else pay, lambda: Session(one, binds={Base: another}))
    assert (refusal(post()), rows(), state()) == ((500, "failed"), 0, "absent")
    assert "session or bind" in caplog.text


def test_a_session_may_read_from_a_replica(stack, pay, rows):
    primary, replica = stack.engine(), stack.engine(execution_options={"postgresql_readonly": True})

    class Routing(Session):
        def get_bind(self, mapper=None, clause=None):
            return primary if self._flushing or isinstance(clause, Update) else replica

    def view(session):
        pay(session)
        return session.scalar(text("SHOW transaction_isolation"))

    # A standby would refuse this level.
    post = stack.serve(view, Routing, isolation="serializable")
    assert (post().json(), is_replay(post()), rows()) == ("read committed", True, 1)


@every_driver
@pytest.mark.parametrize("has_key", [True, False])
def test_a_rollback_on_the_drivers_connection_commits_nothing(stack, pay, rows, has_key):
    def view(session):
        pay(session)
        session.connection().connection.cursor().execute("ROLLBACK")
        with suppress(Exception):
            pay(session)

    post = stack.serve(view, required=False)
    if not has_key:
        del stack.client.headers["Idempotency-Key"]
    assert (refusal(post()), rows()) == ((500, "failed"), 0)


@every_driver
def test_an_unseen_error_is_no_success_even_without_a_key(stack, pay, rows):
    def view(session):
        pay(session)
        with suppress(Exception):
            session.connection().connection.cursor().execute("SELECT 1 / 0")

    post = stack.serve(view, required=False)
    assert refusal(post()) == (500, "failed")
    del stack.client.headers["Idempotency-Key"]
    assert (refusal(post()), rows()) == ((500, "failed"), 0)


@pytest.mark.parametrize("stack", ["psycopg2", "asyncpg"], indirect=True)
def test_the_log_of_a_failed_finish_has_no_response(stack, key, caplog):
    secret = "4242" * 4

    def view(session):
        event.listen(session, "before_commit", lambda _: pytest.fail("it went on to commit"))
        session.execute(text(f"SELECT idem_release('{key}', 's')"))
        return JSONResponse(secret, headers={"X-Card": secret})

    assert stack.serve(view)().status_code >= 500
    assert "could not be stored" in caplog.text
    assert secret not in caplog.text


LEASE = timedelta(minutes=5)


def test_no_connection_is_held_during_a_step_that_reads_a_loaded_row(stack, pay, rows):
    engine = stack.engine()

    def view(session):
        user, step = session.get(Taken, 1), current_lease().step

        def call(_key):
            return user.id, engine.pool.checkedout()

        return [step("charge", call, lambda _: pay(session)), step("capture", call)]

    post = stack.serve(view, lambda: Session(engine), lease=LEASE)
    assert (post().json(), is_replay(post()), rows()) == ([[1, 0], [1, 0]], True, 1)


@pytest.mark.parametrize(
    "commit",
    [
        lambda session: session.connection().commit(),
        lambda session: session.get_transaction().commit(),
    ],
)
@pytest.mark.parametrize("stack", ["psycopg2", "asyncpg"], indirect=True)
def test_a_leased_view_cannot_commit_around_the_guard(stack, pay, rows, commit):
    def view(session):
        pay(session)
        commit(session)
        return JSONResponse("try again", 503)

    assert (refusal(stack.serve(view, lease=LEASE)()), rows()) == ((500, "failed"), 0)


@pytest.mark.parametrize("lease", [None, LEASE])
@pytest.mark.parametrize("stack", ["psycopg2", "asyncpg"], indirect=True)
def test_a_commit_after_the_views_function_waits_for_the_key(stack, pay, rows, lease):
    """A stream does that, and so does a decorator above the guard."""

    def view(session):
        async def stream():
            await greenlet_spawn(pay, session)
            yield "try again"

        return StreamingResponse(stream(), 503)

    assert (stack.serve(view, lease=lease)().status_code, rows()) == (503, 0)


@pytest.mark.parametrize("lease", [None, HOUR])
def test_a_commit_hook_that_misses_the_new_rows_is_named_once(stack, pay, caplog, lease):
    def audit(session):
        assert not session.new

    def view(session):
        pay(session)
        pay(session)

    audit.__qualname__ = name = f"audit {lease}"
    listen = lambda session: event.listen(session, "before_commit", audit)  # noqa: E731
    assert stack.serve(view, authenticate=listen, lease=lease)().status_code == 200
    assert caplog.text.count(f"before_commit hook {name}") == 1


TENANT = "SELECT set_config('app.tenant', 'alice', true)"


@pytest.mark.parametrize("sql", [TENANT, "SET LOCAL ROLE app", " set search_path = public"])
def test_a_lease_refuses_to_lose_a_setting(stack, state, caplog, sql):
    def authenticate(session):
        session.execute(text(sql))

    post = stack.serve(pytest.fail, authenticate=authenticate, lease=HOUR)
    assert (refusal(post()), state()) == ((500, "failed"), "abandoned")
    assert "after_begin" in caplog.text


@pytest.mark.oldest
@pytest.mark.parametrize("stack", ["psycopg2", "asyncpg"], indirect=True)
def test_a_hook_gives_a_setting_to_each_transaction_of_a_lease(stack):
    def authenticate(session):
        event.listen(session, "after_begin", lambda *args: args[2].execute(text(TENANT)))
        session.get(Taken, 1)

    def view(session):
        is_free = not session.in_transaction()
        return is_free, session.scalar(text("SHOW app.tenant"))

    assert stack.serve(view, authenticate=authenticate, lease=HOUR)().json() == [True, "alice"]


@pytest.mark.parametrize("stack", ["psycopg2", "asyncpg"], indirect=True)
def test_a_lost_connection_that_a_leased_view_catches_is_no_decline(stack, state):
    def view(session):
        driver = session.connection().connection.driver_connection
        driver.terminate() if stack.is_async else driver.close()
        with pytest.raises(DBAPIError):
            session.execute(text("SELECT"))
        return JSONResponse({}, 400)

    assert (refusal(stack.serve(view, lease=HOUR)()), state()) == (
        (503, "unavailable"),
        "abandoned",
    )
