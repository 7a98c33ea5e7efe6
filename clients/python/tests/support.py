import time
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
SUITE = PACKAGE.parent / "suite"


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_replay(response):
    return response.headers.get("Idempotent-Replayed") == "true"


def refusal(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.status_code, response.json()["type"].removeprefix("urn:idempotency:")


def upload(content=b"\0file"):
    file = BytesIO(content)
    file.name = "é.bin"
    return {"b": ["2", "1"], "a": "é", "file": file}


@contextmanager
def round_trips(pgconns, tmp_path):
    counted = []
    with (tmp_path / "trace").open("w") as trace:
        for pgconn in pgconns:
            pgconn.trace(trace.fileno())
        yield counted
        for pgconn in pgconns:
            pgconn.untrace()
    counted.append((tmp_path / "trace").read_text().count("ReadyForQuery"))
