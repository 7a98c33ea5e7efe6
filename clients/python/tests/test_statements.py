"""Reading a query's text."""

import json

import pytest
from support import SUITE

from idempotency_pg._sql.statements import ends_transaction, find_write

pytestmark = pytest.mark.oldest

VECTORS = json.loads((SUITE / "transaction-ends.json").read_text())


@pytest.mark.parametrize("kind", ["ends", "stays"])
def test_the_shared_vectors(kind):
    assert VECTORS[kind]
    assert [sql for sql in VECTORS[kind] if ends_transaction(sql) != (kind == "ends")] == []


@pytest.mark.parametrize(
    ("sql", "write"),
    [
        ("""insert into "a b".c (card) VALUES ('4242')""", 'insert into "a b".c'),
        ("SELECT 1; /* then */ UPDATE t SET n = 4242", "UPDATE t"),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "DELETE FROM t"),
        ("WITH a AS (SELECT 1) INSERT INTO t TABLE a", "INSERT INTO t"),
        ("COPY t FROM STDIN", "COPY t"),
        ("COPY (SELECT * FROM t) TO STDOUT", None),
        ("WITH a AS (SELECT * FROM t FOR UPDATE) SELECT 'x; DELETE FROM t'", None),
        ("", None),
    ],
)
def test_a_write_is_named_without_its_values(sql, write):
    assert find_write(sql) == write
