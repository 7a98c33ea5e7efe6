"""Reading a query's text."""

import json

import pytest
from support import SUITE

from idempotency_pg._sql.statements import command, ends_transaction, releases_advisory_lock

pytestmark = pytest.mark.oldest

VECTORS = json.loads((SUITE / "transaction-ends.json").read_text())


@pytest.mark.parametrize("kind", ["ends", "stays"])
def test_the_shared_vectors(kind):
    assert VECTORS[kind]
    assert [sql for sql in VECTORS[kind] if ends_transaction(sql) != (kind == "ends")] == []


@pytest.mark.parametrize(
    ("sql", "word"),
    [
        ("/* first */ (select ';');", "SELECT"),
        ("; update t SET n = 1; -- done", "UPDATE"),
        ("SELECT 1; SELECT 2", None),
        ("", ""),
    ],
)
def test_only_a_single_statement_has_a_command(sql, word):
    assert command(sql) == word


def test_a_lock_is_released_by_a_call_and_not_by_its_name_in_a_string():
    assert releases_advisory_lock("SELECT pg_catalog.PG_ADVISORY_UNLOCK_ALL()")
    assert not releases_advisory_lock("SELECT 'pg_advisory_unlock(1)'")
