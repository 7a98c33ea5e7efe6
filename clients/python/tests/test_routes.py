"""A route's guard, in each framework. The shared suite covers the rest."""

from contextlib import suppress
from datetime import timedelta

import pytest
from services.sqlalchemy_routes import Taken
from shops import FlaskShop, engine, only, only_sessions, shop  # noqa: F401
from sqlalchemy import event
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session
from support import is_replay, refusal
from workers import HOUR, Work

import idempotency_pg
from idempotency_pg import OutcomeDetails, current_lease

# ruff: noqa: F811
either_guard = pytest.mark.parametrize("lease", [None, HOUR], ids=["transaction", "lease"])


def test_a_stream_is_stored(shop):
    post = shop.guard(lambda: shop.stream(iter([b"a\n", b"b"])))
    first, retry = post(), post()
    assert (first.text, retry.text, is_replay(retry)) == ("a\nb", "a\nb", True)


def test_an_endless_stream_is_refused(shop, rows, caplog):
    post = shop.guard(lambda: shop.write() and shop.stream(iter(lambda: bytes(1 << 20), None)))
    assert (refusal(post()), rows()) == ((500, "failed"), 0)
    assert "16,777,216 bytes" in caplog.text


def test_the_limit_on_the_body_is_for_requests_with_a_key(shop):
    post = shop.guard(lambda: shop.respond({"size": len(shop.body())}, 200), required=False)
    assert post({}, content=bytes(3_000_000)).json() == {"size": 3_000_000}
    assert refusal(post(content=bytes(200_000))) == (413, "body-too-large")


@pytest.mark.parametrize("name", ["None", "anon:None", "None/7", str(object())[:20]])
def test_a_scope_that_names_nobody_is_refused(shop, rows, caplog, name):
    assert (refusal(shop.guard(shop.write, scope=lambda request: name)()), rows()) == (
        (500, "failed"),
        0,
    )
    assert "not authenticated" in caplog.text


@pytest.mark.oldest
def test_on_outcome_hears_of_each_request_and_cannot_fail_one(shop, other, key, caplog):
    heard, statuses = [], iter([503, 201])

    def hook(outcome, details):
        heard.append((outcome, details))
        raise RuntimeError("the hook's own")

    post = shop.guard(lambda: shop.respond({}, next(statuses)), on_outcome=hook)
    with other.transaction(force_rollback=True):
        other.execute("SELECT idem_begin(%s, scope => 's')", [key])
        sent = [post().status_code]
    sent += [post(content=body).status_code for body in (b"a", b"a", b"a", b"b")]
    outcomes = "in_progress", "rolled_back", "new", "replay", "reused"
    assert sent == [409, 503, 201, 201, 422]
    assert heard == [
        (outcome, OutcomeDetails(key, "s", "POST", "/", status))
        for outcome, status in zip(outcomes, sent, strict=True)
    ]
    assert "the hook's own" in caplog.text


@pytest.mark.parametrize(
    ("policy", "status", "kept", "messages"),
    [({}, 500, 0, 2), ({"other_connections": "warn"}, 503, 2, 1)],
)
def test_a_write_on_another_connection(shop, key, rows, caplog, policy, status, kept, messages):
    def view():
        shop.elsewhere("SELECT 1")
        # A view that goes on after a refusal has done only part of its work.
        with suppress(Exception):
            shop.elsewhere(f"SELECT write_mark('{key}')")
        return shop.respond({}, 503)

    idempotency_pg._log.warn_once.cache_clear()
    post = shop.guard(view, **policy)
    assert (post().status_code, post().status_code, rows()) == (status, status, kept)
    assert sum("middleware" in text and "apart()" in text for text in caplog.messages) == messages


@only_sessions
def test_a_write_that_another_session_has_yet_to_commit_is_refused(shop, engine, key, rows):
    def view():
        late.add(Work(mark=key))
        late.flush()
        return shop.respond({}, 201)

    with Session(engine) as late:
        late.get(Taken, 1)
        assert refusal(shop.guard(view)()) == (500, "failed")


@pytest.mark.edition
@either_guard
def test_an_interrupted_key_runs_nothing(shop, other, key, lease):
    outcomes = []
    begin = "SELECT token FROM idem_begin(%s, NULL, 's', lease => '1h', request_body => %s)"
    [token] = other.execute(begin, [key, b'["POST","/",null,["a=1"]]']).fetchone()
    other.execute("SELECT idem_spend(%s, 's', %s, true)", [key, token])
    other.execute("SELECT idem_release(%s, 's', %s)", [key, token])
    post = shop.guard(lambda: pytest.fail("it ran"), lease=lease, on_outcome=outcomes.append)
    response = post(content=b"")
    assert (refusal(response), is_replay(response)) == ((500, "interrupted"), True)
    assert outcomes == ["interrupted"]


def test_a_key_from_the_request_needs_a_ttl_and_must_be_fit(shop, rows):
    with pytest.raises(ValueError, match="ttl"):
        shop.guard(shop.write, key=str)
    ids = iter([None, " ", "é" * 513, 7, "7"])
    post = shop.guard(
        lambda: shop.respond({"id": shop.write()}, 201),
        scope=lambda request: shop.key,
        key=lambda request: next(ids),
        ttl=timedelta(days=30),
    )
    assert [refusal(post({}))[1] for _ in range(3)] == ["key-missing", "key-invalid", "key-invalid"]
    assert (is_replay(post({})), is_replay(post({}, json=1)), rows()) == (False, True, 1)


@only_sessions
@either_guard
@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize("status", [303, 403])
def test_what_is_raised_after_a_commit_is_stored(shop, key, rows, lease, commits, status):
    def view():
        shop.session.add(Work(mark=key))
        (shop.session.commit if commits else shop.session.flush)()
        shop.abort(status)

    post = shop.guard(view, lease=lease)
    first, retry = post(), post()
    assert (first.status_code, retry.status_code, retry.text) == (status, status, first.text)
    assert (is_replay(retry), rows()) == (commits, commits)


@pytest.mark.oldest
@only_sessions
@either_guard
@pytest.mark.parametrize("commits", [True, False])
def test_a_decline_keeps_only_what_was_committed(shop, key, rows, lease, commits):
    def view():
        if commits:
            shop.write()
        shop.session.add(Work(mark=key + "-debit"))
        shop.session.flush()
        return shop.respond({}, 402)

    post = shop.guard(view, lease=lease)
    assert (post().status_code, is_replay(post())) == (402, True)
    assert (rows(), rows("-debit")) == (commits, 0)


@pytest.mark.oldest
@only_sessions
@either_guard
@pytest.mark.parametrize("end", ["rollback", "close"])
def test_a_unit_of_work_goes_back_to_its_commit(shop, key, rows, lease, end):
    def view():
        shop.session.add(kept := Work(mark=key))
        shop.session.commit()
        shop.session.refresh(kept)
        shop.session.add(Work(mark=key + "-undone"))
        shop.session.flush()
        getattr(shop.session, end)()
        shop.write()
        return shop.respond({"mark": kept.mark}, 201)

    post = shop.guard(view, lease=lease)
    assert (post().json(), is_replay(post())) == ({"mark": key}, True)
    assert (rows(), rows("-undone")) == (2, 0)


@only(FlaskShop)
@pytest.mark.parametrize("place", ["transaction", "lease", "step"])
def test_a_view_may_catch_a_violation_and_go_on(shop, rows, place):
    def get_or_create(_=None):
        try:
            shop.session.add(Taken(id=1))
            shop.session.commit()
        except IntegrityError:
            shop.session.rollback()
        shop.write()

    def view():
        current_lease().step("a", str, get_or_create) if place == "step" else get_or_create()
        return shop.respond({}, 201)

    post = shop.guard(view, lease=None if place == "transaction" else HOUR)
    assert (post().status_code, is_replay(post()), rows()) == (201, True, 1)


@pytest.mark.oldest
@only(FlaskShop)
def test_the_hooks_of_a_commit_run_once_and_after_it(shop, key, rows):
    seen = []

    def view():
        event.listen(shop.session(), "after_commit", lambda _: seen.append(rows()))
        for _ in range(2):
            with shop.session.begin():
                shop.session.add(Work(mark=key))
        return shop.respond({}, 201)

    assert (shop.guard(view)().status_code, seen) == (201, [2])
