"""The package's fingerprint against the database's, and the guard on and off the short way."""

import os
from random import Random

import psycopg
import pytest
from django.db import connection
from django.http import JsonResponse
from support import is_replay, refusal

from idempotency_pg._db.link import known_facts
from idempotency_pg._http.json_text import for_jsonb
from idempotency_pg._sql.short_way import fingerprint
from idempotency_pg.django import idempotent

pytestmark = pytest.mark.edition

SEED = int(os.environ.get("IDEM_TEST_SEED", "1"))
PIECES = ["", "a", "b", "aa", "é", "€", "\uffff", "😀", "\x7f", "\u2028", "[", "}", ",", ": "]
PIECES += [r"\u0061", r"\u00e9", r"\ud83d\ude00", r"\ud800", r"\u0000", "1e5"]
PIECES += [r"\n", r"\"", r"\\", r"\/"]


def random_json(random):
    def pick(*choices):
        return random.choice(choices)

    def some(most, make):
        return [make() for _ in range(random.randint(0, most))]

    def digits():
        return pick("0", "7") + "".join(some(pick(9, 9, 9, 150), lambda: pick(*"00195")))

    def string():
        return '"' + "".join(some(pick(*[2] * 19, 150), lambda: pick(*PIECES))) + '"'

    def number():
        power = pick("e", "E") + pick("", "+", "-", "-0") + str(random.randrange(pick(10, 401)))
        whole = pick("", "-") + pick("0", pick(*"123456789"), "1" + digits())
        return whole + pick("", "." + digits()) + pick("", power)

    def value(depth):
        scalars = number, number, string, lambda: pick("null", "true", "false")
        containers = (
            lambda: "[" + ",".join(some(5, lambda: value(depth + 1))) + "]",
            lambda: "{" + ",".join(some(7, lambda: f"{string()}:{value(depth + 1)}")) + "}",
        )
        return pick("", "", " ", "\r\n\t") + pick(*scalars, *(containers if depth < 4 else ()))()

    return value(0)


def nested(depth, inner="1"):
    return '[{"a":' * (depth // 2) + inner + "}]" * (depth // 2)


@idempotent(scope=lambda _: "s", max_body=1_000_000)
def view(_request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_cursors WHERE name = 'idempotency_short'")
        return JsonResponse({"is_short": cursor.fetchone()[0] == 1})


def test_fingerprint_is_the_databases(django_db_setup, key):
    random = Random(SEED)
    texts = ["1.0", "-0", "-0.0e-400", "1e400", "9" * 400, "10000", "0.0001", "0.00001", "{}", "[]"]
    texts += [r'{"a":1,"\u0061":2,"b":{"a":1},"b":[]}', nested(64), f'"{"x" * 70_000}"']
    texts += [nested(20, "[" + ",".join(["1e400,0e-400"] * 2000) + "]")]
    texts += [random_json(random) for _ in range(1000)]
    with psycopg.connect(user="postgres") as db, db.transaction(force_rollback=True):
        for number, request in enumerate([None, *map(for_jsonb, texts)]):
            body, name = random.randbytes(number % 300), f"{key} {number}"
            begin = "SELECT idem_begin(%s, %s::jsonb, request_body => %s), idem_finish(%s)"
            db.execute(begin, [name, request, body, name])
            read = "SELECT fingerprint FROM idempotency.key_store WHERE key = %s AND scope = ''"
            assert fingerprint(request, body) == db.execute(read, [name]).fetchone()[0], request


def test_database_judges_what_is_near_a_limit(serve):
    deep_but_replaced = '{"a":' + nested(66) + ',"a":1}'
    for text in "1e401", "0e-99999", "1" * 401, deep_but_replaced, f'"{"x" * 300_000}"':
        assert fingerprint(for_jsonb(text), b"") is None
    post = serve(view)
    for text in "1e999999", '{"a":1e999999,"a":1}', nested(100_000):
        assert refusal(post(text, "application/json")) == (400, "body-invalid")


@pytest.mark.oldest
@pytest.mark.parametrize(("first", "retry"), [("10e400", "1e401"), ("1e401", "10e400")])
def test_keys_are_shared_with_the_general_functions(serve, edition, first, retry):
    post = serve(view)
    is_short = edition == "portable" and first == "10e400"
    assert post(first, "application/json").json() == {"is_short": is_short}
    assert is_replay(post(retry, "application/json"))
    assert refusal(post("2", "application/json")) == (422, "key-reused")


def test_retry_succeeds_once_the_short_way_is_gone(serve, other, edition):
    post = serve(view)
    assert post("1", "application/json").status_code == 200
    if edition == "portable":
        other.execute("ALTER FUNCTION idempotency.short_begin RENAME TO moved")
    try:
        known_facts.update({p: f._replace(has_short_way=True) for p, f in known_facts.items()})
        assert refusal(post("1", "application/json")) == (503, "unavailable")
        assert is_replay(post("1", "application/json"))
    finally:
        known_facts.clear()
        if edition == "portable":
            other.execute("ALTER FUNCTION idempotency.moved RENAME TO short_begin")
