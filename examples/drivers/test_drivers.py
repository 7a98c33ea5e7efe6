"""One set of cases for all the recipes. The database has the table payments."""

import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from adapters import HttpAdapter, LineAdapter

DRIVERS = ["pgx", "Active Record"]
SERVERS = ["net/http"]
RECIPES = [*DRIVERS, *SERVERS, "pgx with a lease"]


@pytest.fixture(scope="module")
def adapters():
    with ExitStack() as stack:
        start = stack.enter_context
        yield {
            "net/http": start(HttpAdapter("go-adapter", "127.0.0.1:{port}")),
            "pgx": start(LineAdapter("go-adapter")),
            "pgx with a lease": start(LineAdapter("go-adapter", "-lease=5m")),
            "Active Record": start(LineAdapter("ruby", "rails/adapter.rb")),
        }


@pytest.fixture(autouse=True)
def db(adapters):
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("TRUNCATE payments; DELETE FROM idempotency.keys")
        yield connection


@pytest.fixture
def pay(adapters):
    def pay(recipe, key, amount, user="alice"):
        adapters[recipe].send_payment(user, key, amount)
        return adapters[recipe].receive_payment()

    return pay


def payment_ids(db):
    return [payment_id for (payment_id,) in db.execute("SELECT id::text FROM payments")]


def test_the_edition_is_the_intended_one(db):
    [(is_portable,)] = db.execute("SELECT to_regproc('idempotency.portable_version') IS NOT NULL")
    assert is_portable == (os.environ["PGDATABASE"] == "portable")


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_retry_replays(db, pay, recipe):
    (outcome, response), *retries = [pay(recipe, "key", 100) for _ in range(3)]
    assert (outcome, [response["payment_id"]]) == ("new", payment_ids(db))
    assert retries == [("replay", response)] * 2


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_mismatch_leaves_the_connection_usable(pay, recipe):
    outcomes = [pay(recipe, "key", amount)[0] for amount in (100, 999, 100)]
    assert outcomes == ["new", "mismatch", "replay"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_failed_work_leaves_the_key_free(pay, recipe):
    assert pay(recipe, "key", -1) == ("error", 500 if recipe in SERVERS else "23514")
    assert pay(recipe, "key", 100)[0] == "new"


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_overlapping_retry_is_in_progress(db, pay, recipe):
    with db.transaction():
        db.execute("""SELECT idem_begin('key', '{"amount": 100}', 'pay:alice')""")
        db.execute("""SELECT idem_finish('key', '{"payment_id": "7"}', 'pay:alice')""")
        assert pay(recipe, "key", 100) == ("in_progress", None)
    assert pay(recipe, "key", 100) == ("replay", {"payment_id": "7"})


@pytest.mark.parametrize(
    ("recipes", "text"),
    [(DRIVERS, "'); -- \\ \" %s $1 ? é 🔑"), (RECIPES, "'); -- \\ \" %s $1 ? :name")],
)
def test_text_stays_text(db, pay, recipes, text):
    outcomes = [pay(recipe, text, 2**40, user=text)[0] for recipe in recipes]
    assert outcomes == ["new"] + ["replay"] * (len(recipes) - 1)
    keys = db.execute("SELECT scope, key FROM idempotency.keys").fetchall()
    assert keys == [(f"pay:{text}", text)]


def test_racing_recipes_pay_once(db, adapters):
    for key in range(100):
        for adapter in adapters.values():
            adapter.send_payment("racer", str(key), 100)
        outcomes = [adapter.receive_payment()[0] for adapter in adapters.values()]
        assert [each for each in outcomes if each not in ("replay", "in_progress")] == ["new"]
    assert len(payment_ids(db)) == 100


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("key", [None, "", "k" * 1025, "\xff"], ids=range(4))
def test_an_unusable_key_is_refused(pay, server, key):
    assert pay(server, key, 100) == ("error", 400)


def wait_for(db, status):
    query = "SELECT outcome FROM idem_lookup('key', 'pay:alice')"
    deadline = time.monotonic() + 120
    while db.execute(query).fetchone() != (status,):
        assert time.monotonic() < deadline, f"the key never became {status}"
        time.sleep(0.02)


@pytest.mark.parametrize("then", ["die", "fail"])
def test_a_store_that_has_committed_does_not_run_again(db, pay, then):
    with LineAdapter("go-adapter", "-lease=200ms", f"-then={then}") as first:
        assert first.ask("pay", "alice", "key", 100) == (
            [""] if then == "die" else ["error", "22012"]
        )
    wait_for(db, "interrupted")
    assert [pay(recipe, "key", 100) for recipe in RECIPES] == [
        ("error", 500) if recipe in SERVERS else ("interrupted", None) for recipe in RECIPES
    ]
    assert len(payment_ids(db)) == 1


def test_a_store_commits_nothing_after_a_takeover(db, pay):
    with LineAdapter("go-adapter", "-lease=200ms") as first, psycopg.connect() as blocker:
        blocker.execute("LOCK payments")
        first.send_payment("alice", "key", 100)
        wait_for(db, "abandoned")
        db.execute(
            "SELECT idem_release('key', 'pay:alice', token) FROM idem_recover('key', 'pay:alice')"
        )
        blocker.rollback()
        assert first.receive_payment() == ("error", "ID003")
    assert payment_ids(db) == []
    assert pay("pgx with a lease", "key", 100)[0] == "new"


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_casts_are_as_documented(adapters, driver):
    assert adapters[driver].ask("uncast") == ["error", "22P02"]
    assert adapters[driver].ask("cast") == ["done"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_autocommit_is_refused(adapters, driver):
    assert adapters[driver].ask("autocommit") == ["error", "ID004"]


def test_the_rails_recipe_gets_past_the_query_cache(adapters):
    assert adapters["Active Record"].ask("cached") == ["true", "true"]
    assert adapters["Active Record"].ask("uncached") == ["true", "false"]


def test_the_page_of_frameworks_quotes_the_tested_code():
    page = Path("../../docs/frameworks.md").read_text()
    suffixes = {"ruby": "rb", "go": "go"}
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == set(suffixes)
    for language, code in blocks:
        source = "".join(file.read_text() for file in Path().rglob(f"*.{suffixes[language]}"))
        assert " ".join(code.split()) in " ".join(source.split())
