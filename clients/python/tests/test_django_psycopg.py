"""What Django gains from psycopg 3."""

from contextlib import nullcontext

import pytest
from django.db import connection, transaction
from django.http import HttpResponse
from support import round_trips

from idempotency_pg.django import idempotent

guard = idempotent(scope=lambda request: "s")


def test_requests_do_not_reach_the_statements_text(serve, other):
    pid, statements = connection.cursor().connection.info.backend_pid, []

    @guard
    def view(request):
        query = "SELECT query FROM pg_stat_activity WHERE pid = %s"
        statements.append(other.execute(query, [pid]).fetchone()[0])
        return HttpResponse()

    serve(view)({"card": "secret"}, "application/json")
    assert "idem_begin($1::text, $2" in statements[0]


def test_a_new_request_makes_the_round_trips_of_a_plain_transaction(serve, tmp_path):
    def order(request):
        connection.cursor().execute("SELECT 1")
        return HttpResponse(status=201)

    def count(view):
        with round_trips([connection.cursor().connection.pgconn], tmp_path) as counted:
            assert serve(view)().status_code == 201
        return counted[0]

    # The first call of a process also looks for the functions' schema.
    serve(idempotent(scope=lambda request: "another")(order))()
    # Inside another transaction, the calls have no BEGIN and COMMIT to travel with.
    added = 2 if connection.settings_dict["ATOMIC_REQUESTS"] else 0
    assert count(guard(order)) == count(transaction.atomic(order)) + added > 0


@pytest.mark.edition
def test_the_calls_are_prepared_until_the_application_discards_them(serve, key):
    @guard
    def view(request):
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_prepared_statements")
            return HttpResponse(cursor.fetchone()[0])

    def prepared_in(name):
        return int(post(has_key=False, HTTP_IDEMPOTENCY_KEY=key + name).content)

    connection.close()
    post = serve(view)
    # Inside another transaction, a call that is gone could not be sent again.
    expected = 0 if connection.settings_dict["ATOMIC_REQUESTS"] else 2
    assert [prepared_in(name) for name in "abcd"][-1] == expected
    connection.cursor().execute("DISCARD ALL")
    assert [prepared_in(name) for name in "efg"] == [0, 0, 0]


@pytest.mark.edition
def test_a_discard_is_noticed_by_a_call_that_was_not_prepared_yet(serve, key):
    def status_of(name, body):
        header = {"HTTP_IDEMPOTENCY_KEY": key + name}
        return post(body, "application/json", has_key=False, **header).status_code

    connection.close()
    post = serve(guard(lambda request: HttpResponse()))
    assert [status_of(name, "1") for name in "abcd"] == [200] * 4
    connection.cursor().execute("DISCARD ALL")
    # The short way leaves such a number to idem_begin.
    assert [status_of(name, "1e450") for name in "efg"] == [200] * 3


def test_a_nul_does_not_cut_a_scope_short(serve, state):
    post = serve(idempotent(scope=lambda request: "s\0other")(lambda request: HttpResponse()))
    assert (post().status_code, state()) == (500, "absent")


@pytest.mark.edition
@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_the_middleware_adds_at_most_three_round_trips(serve, settings, key, tmp_path, block):
    def order(request):
        with block():
            connection.cursor().execute("SELECT write_mark(%s)", [key])
        return HttpResponse(status=201)

    settings.MIDDLEWARE = ["idempotency_pg.django.IdempotencyMiddleware"]
    settings.IDEMPOTENCY_PG = {"scope": lambda request: "s"}
    post, counts = serve(order), []
    for header in {"HTTP_IDEMPOTENCY_KEY": key + "-warm"}, {}, {"HTTP_IDEMPOTENCY_KEY": key}:
        with round_trips([connection.cursor().connection.pgconn], tmp_path) as counted:
            assert post(has_key=False, **header).status_code == 201
        counts += counted
    assert 2 <= counts[2] - counts[1] <= 3
