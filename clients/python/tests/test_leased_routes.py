"""What a leased view may do in each framework. The shared suite has the crashes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import psycopg
import pytest
from django.db import Error, connection, transaction
from django.http import JsonResponse
from django.test import Client, TestCase, override_settings
from django.urls import path
from fastapi import BackgroundTasks, Depends
from fastapi.testclient import TestClient
from ninja import NinjaAPI
from rest_framework.decorators import api_view
from rest_framework.response import Response
from services import django_service
from shops import FORM, engine, fastapi_app, only_django, only_sessions, scope, shop  # noqa: F401
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker
from support import is_replay
from workers import HOUR, Work

import idempotency_pg
import idempotency_pg.django
import idempotency_pg.fastapi
import idempotency_pg.flask
from idempotency_pg import current_lease
from idempotency_pg._coroutines import run_now

# ruff: noqa: F811


@pytest.mark.edition
@pytest.mark.oldest
def test_the_job_answers_for_a_client_that_never_came_back(shop, other, key, rows):
    outcomes, seen = [], []

    def view():
        current_lease().step("charge", lambda key: "ch_1")
        return shop.order(503)

    def complete(lease):
        seen.append((lease.step("charge", pytest.fail), lease.request.target, lease.request.form()))
        return shop.order()

    post = shop.route(view, kind=key, on_outcome=outcomes.append)
    assert (post().status_code, rows()) == (503, 0)
    assert idempotency_pg.complete_abandoned(other, pytest.fail, kind=key, lease=HOUR) == (0, 1)
    assert shop.complete(lambda lease: shop.order(503), kind=key, lease=HOUR) == (0, 1)
    assert shop.complete(complete, kind=key, lease=HOUR) == (1, 0)
    late, stored = post(), idempotency_pg.lookup(other, key, scope="s").response
    assert (late.status_code, is_replay(late), stored.status, rows()) == (201, True, 201, 1)
    assert (seen, outcomes) == ([("ch_1", "/?a=1", {"card": "é"})], ["rolled_back", "replay"])


def test_a_caught_failure_of_a_step_is_not_stored_as_a_decline(shop, state, caplog):
    def view():
        with suppress(Exception):
            current_lease().step("charge", lambda key: object())
        return shop.respond({}, 402)

    assert (shop.route(view)().status_code, state()) == (500, "abandoned")
    assert "step 'charge'" in caplog.text


@pytest.mark.parametrize(
    ("sql", "status", "sent"),
    [
        ("SELECT fail('40001')", 400, 503),
        ("INSERT INTO taken VALUES (1)", 400, 400),
        ("INSERT INTO taken VALUES (1)", 201, 500),
    ],
    ids=["conflict", "decline", "success"],
)
def test_a_caught_error_has_undone_the_final_writes(shop, rows, state, sql, status, sent):
    def view():
        with suppress(Error, DBAPIError), shop.atomic():
            shop.order(status)
            shop.execute(sql)
        return shop.respond({}, status)

    # A session's write was followed by its commit(), and Django's was in the block that failed.
    kept = sent == 400 and hasattr(shop, "session")
    assert (shop.route(view)().status_code, rows()) == (sent, kept)
    assert state() == ("completed" if sent == 400 else "abandoned")


@only_sessions
@pytest.mark.parametrize("commits", [True, False])
def test_no_write_outlives_a_finish_whose_savepoint_rolled_back(shop, key, rows, state, commits):
    def view():
        shop.write()
        with suppress(ZeroDivisionError), shop.session.begin_nested():
            current_lease().finish(shop.respond({}, 201))
            raise ZeroDivisionError
        if commits:
            shop.session.commit()
        return shop.respond({}, 201)

    assert (shop.route(view)().status_code, rows(), state()) == (500, 0, "abandoned")


@only_sessions
def test_a_commit_after_a_finish_in_a_savepoint_is_real(shop, rows):
    def view():
        with shop.session.begin_nested(), shop.session.begin_nested():
            response = shop.order()
        shop.session.commit()
        committed.append(rows())
        return response

    committed = []
    assert (shop.route(view)().status_code, committed) == (201, [1])


def test_no_checkpoint_erases_a_step_whose_commit_got_no_answer(shop, rows):
    failures = [psycopg.OperationalError("The connection is lost.")]

    def lose_the_answer(*_):
        if failures:
            raise failures.pop()

    def writes(_):
        shop.write()
        if hasattr(shop, "session"):
            event.listen(shop.session, "after_transaction_end", lose_the_answer)
        else:
            transaction.on_commit(lose_the_answer)

    def view():
        lease = current_lease()
        for name in "charge", "charge":
            with suppress(Exception):
                lease.step(name, lambda key: 1, writes)
                break
        with suppress(Exception):
            lease.step("mail", lambda key: 1)
        with suppress(Exception):
            lease.save("later")
        return shop.respond({}, 201)

    post = shop.route(view)
    assert (post().status_code, post().status_code, rows()) == (503, 201, 1)


@only_django
def test_a_caught_failure_to_connect_is_not_stored_as_a_decline(shop, state, monkeypatch):
    def refuse(_):
        raise connection.Database.OperationalError("The pool has no free connection.")

    def view():
        current_lease().step("charge", lambda key: 1)
        connection.close()
        with monkeypatch.context() as patch, suppress(Error):
            patch.setattr(connection, "get_new_connection", refuse)
            return shop.order()
        return shop.respond({}, 400)

    assert (shop.route(view)().status_code, state()) == (503, "abandoned")


@pytest.mark.edition
def test_no_renewal_collides_with_the_snapshot_of_the_finish(shop):
    def view():
        with shop.atomic(), ThreadPoolExecutor(1) as thread:
            shop.write()
            thread.submit(run_now, current_lease()._held._renew()).result()
            return shop.order()

    assert shop.route(view, isolation="repeatable read")().status_code == 201


def test_a_request_without_a_key_stores_nothing(shop, other, key, rows):
    keys = []

    def view():
        keys.append(current_lease().step("charge", lambda key: key, lambda _: shop.write()))
        return shop.order()

    post = shop.route(view, required=False, kind=key)
    assert [post({}).status_code for _ in range(2)] == [201, 201]
    query = "SELECT FROM idempotency.keys WHERE checkpoint ->> 'kind' = %s"
    assert (len(set(keys)), rows(), other.execute(query, [key]).rowcount) == (2, 4, 0)


def test_each_transaction_has_the_routes_isolation_level(shop):
    levels, outcomes = [], []

    def note(_=None):
        levels.append(shop.execute("SHOW transaction_isolation"))

    def view():
        current_lease().step("charge", lambda key: 1, note)
        with shop.atomic():
            note()
            return shop.order()

    post = shop.route(view, isolation="serializable", on_outcome=outcomes.append)
    assert (post().status_code, levels, outcomes) == (201, ["serializable"] * 2, ["new"])


def test_a_duplicate_waits_without_a_connection(shop, other, engine, key, monkeypatch):
    outcomes, held = [], []
    post = shop.route(shop.order, wait=HOUR, on_outcome=outcomes.append)
    with psycopg.connect(autocommit=True) as first:
        query = "SELECT token FROM idem_begin(%s, NULL, 's', lease => '1h', request_body => %s)"
        body = f'["POST","/","{FORM}",["a=1"]]card=%C3%A9'.encode()
        [token] = first.execute(query, [key, body]).fetchone()

        def pause(_):
            held.append((engine.pool.checkedout(), connection.in_atomic_block))
            if len(held) == 2:
                first.execute("SELECT idem_release(%s, 's', %s)", [key, token])

        clock = SimpleNamespace(sleep=pause, monotonic=time.monotonic)
        monkeypatch.setattr("idempotency_pg._db.database.time", clock)
        assert (post().status_code, held, outcomes) == (201, [(0, False)] * 2, ["new"])


def test_leased_inside_a_guarded_view_points_to_the_leased_route(shop, other, key, caplog):
    def view():
        same = pytest.raises(idempotency_pg.InProgress, match="option lease")
        with same, idempotency_pg.leased(other, key, scope="s", lease=HOUR):
            pytest.fail("the block ran")
        for inner in "-1", "-2":
            with idempotency_pg.leased(other, key + inner, scope="s", lease=HOUR):
                pass
        return shop.respond({}, 201)

    idempotency_pg._log.warn_once.cache_clear()
    assert shop.route(view, lease=None)().status_code == 201
    assert caplog.text.count("option lease") == 1


@only_django
@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
@pytest.mark.parametrize("policy", ["warn", "refuse", "allow"])
def test_a_write_outside_the_steps_and_the_finish_strays(shop, rows, caplog, block, policy):
    def view():
        with suppress(Exception), block():
            shop.write()
        return shop.respond({}, 201)

    idempotency_pg._log.warn_once.cache_clear()
    status = shop.route(view, other_connections=policy)().status_code
    assert (status, rows()) == ((500, 0) if policy == "refuse" else (201, 1))
    assert ("wrote outside a step" in caplog.text) == (policy != "allow")


@only_django
def test_no_write_strays_that_a_retry_would_not_repeat(shop, rows):
    def view():
        lease = current_lease()
        lease.step("charge", lambda key: 1, lambda _: shop.write())
        with transaction.atomic():
            shop.write()
            lease.save("written")
        with transaction.atomic():
            transaction.on_commit(shop.write)
            return shop.order()

    assert (shop.route(view, other_connections="refuse")().status_code, rows()) == (201, 4)


@only_sessions
def test_a_sessions_writes_commit_with_the_response_without_a_finish(shop, rows):
    def view():
        current_lease().step("charge", lambda key: 1)
        body = {"id": shop.write()}
        return {**body, "committed": rows()}

    post = shop.route(view)
    first, retry = post(), post()
    assert (json.loads(first.text)["committed"], retry.text, rows()) == (0, first.text, 1)


@only_sessions
def test_a_write_before_a_step_is_refused(shop, rows, caplog):
    def view():
        shop.write()
        current_lease().step("charge", pytest.fail)

    assert (shop.route(view)().status_code, rows()) == (500, 0)
    assert "in a step's writes" in caplog.text


def test_fastapi_serializes_a_row_and_then_runs_its_tasks(engine, key, rows):
    app, seen = fastapi_app(), []

    def get_session():
        with Session(engine) as session:
            yield session

    @app.post("/")
    @idempotency_pg.fastapi.idempotent(scope=scope, lease=HOUR)
    def view(tasks: BackgroundTasks, session: Session = Depends(get_session)):  # noqa: B008
        tasks.add_task(lambda: seen.append(rows()))
        session.add(row := Work(mark=key))
        return row

    first, retry = (TestClient(app).post("/", headers={"Idempotency-Key": key}) for _ in range(2))
    assert (first.json()["id"] > 0, retry.json(), seen) == (True, first.json(), [1])


def test_a_session_inside_begin_is_refused_before_the_claim(engine, key, state, caplog):
    app = fastapi_app()

    def get_session():
        with sessionmaker(engine).begin() as session:
            yield session

    guard = idempotency_pg.fastapi.idempotent(scope=scope, lease=HOUR, session=get_session)
    app.post("/")(guard(lambda: pytest.fail("the view ran")))
    assert TestClient(app).post("/", headers={"Idempotency-Key": key}).status_code == 500
    assert (state(), "sessionmaker.begin()" in caplog.text) == ("absent", True)


def finishing(wrap, key):
    def view(request):
        current_lease().step("charge", lambda key: 1)
        with transaction.atomic():
            row = django_service.Work.objects.create(mark=key)
            return current_lease().finish(wrap({"id": row.id}))

    return idempotency_pg.django.idempotent(scope=scope, lease=HOUR)(view)


def test_a_multipart_form_that_the_csrf_check_has_parsed_is_known(serve, settings):
    settings.MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
    guard = idempotency_pg.django.idempotent(scope=scope, lease=HOUR, kind="form")
    post = serve(guard(lambda request: JsonResponse(current_lease().request.form())))
    assert post({"card": "é"}).json() == {"card": "é"}


@pytest.mark.oldest
@pytest.mark.parametrize("name", ["drf", "ninja"])
def test_a_finish_takes_what_the_framework_would_serialize(
    transactional_db, settings, key, rows, name
):
    if name == "drf":
        settings.ROOT_URLCONF = (path("", api_view(["POST"])(finishing(Response, key))),)
    else:
        api = NinjaAPI(urls_namespace=key)
        api.post("/")(finishing(dict, key))
        settings.ROOT_URLCONF = (path("", api.urls),)
    first, retry = (Client().post("/", headers={"Idempotency-Key": key}) for _ in range(2))
    assert (first.status_code, is_replay(retry), rows()) == (200, True, 1)
    assert retry.json() == first.json() != {}


class InTestCase(TestCase):
    @override_settings(ROOT_URLCONF=(path("", finishing(JsonResponse, "in a test case")),))
    def test_a_leased_view_can_be_tested(self):
        first, retry = (self.client.post("/", headers={"Idempotency-Key": "k"}) for _ in range(2))
        assert (first.status_code, is_replay(retry), retry.json()) == (200, True, first.json())


@pytest.mark.parametrize("wrong", [{"kind": "order"}, {"renew_for": HOUR}])
def test_an_option_of_a_lease_needs_one(wrong):
    with pytest.raises(ValueError, match="need the option lease"):
        idempotency_pg.django.idempotent(scope=scope, **wrong)
