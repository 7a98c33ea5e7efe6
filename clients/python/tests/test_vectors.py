"""The vectors that pin the stored format. The shared suite also sends them to real servers."""

import json
from base64 import b64decode

import pytest
from support import SUITE

from idempotency_pg import Problem
from idempotency_pg._http.body import decompress
from idempotency_pg._http.key import parse_key
from idempotency_pg._http.request import Target, read_request

pytestmark = [pytest.mark.edition, pytest.mark.oldest]

VECTORS = json.loads((SUITE / "vectors.json").read_text())


@pytest.mark.parametrize("vector", VECTORS["keys"], ids=lambda vector: vector["header"][:30])
def test_a_key(vector):
    if vector["key"] is None:
        with pytest.raises(Problem, check=lambda problem: problem.type.endswith("key-invalid")):
            parse_key(vector["header"], "Idempotency-Key")
    else:
        assert parse_key(vector["header"], "Idempotency-Key") == vector["key"]


@pytest.mark.parametrize("vector", VECTORS["requests"], ids=lambda vector: vector["name"])
def test_a_request(vector, other, key):
    headers = {name.lower(): value for name, value in vector["headers"].items()}
    path, _, query = vector["target"].encode("latin-1").partition(b"?")
    body = decompress(b64decode(vector["body"]), headers.get("content-encoding", ""), 102_400)
    target = Target(vector["method"], path, query)
    (_, _, request, request_body, released), _ = read_request(
        target, headers.get("content-type", ""), body
    )

    assert request_body == b64decode(vector["request_body"])
    assert (released or b"") == b64decode(vector.get("released_request_body", ""))
    with other.transaction():
        other.execute("SELECT idem_begin(%s, %s, request_body => %s)", [key, request, request_body])
        other.execute("SELECT idem_finish(%s)", [key])
    query = "SELECT fingerprint FROM idempotency.key_store WHERE key = %s"
    assert other.execute(query, [key]).fetchone()[0].hex() == vector["fingerprint"]
