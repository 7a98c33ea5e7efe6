"""Real servers: the shared HTTP suite, and retries that cross between the languages."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import django
import httpx
import pytest
from support import PACKAGE, SUITE, is_replay, refusal, upload

GUNICORN = f"{sys.executable} -m gunicorn --no-control-socket --threads 24 --bind fd://{{fd}}"
UVICORN = f"{sys.executable} -m uvicorn --no-access-log --fd {{fd}}"
WSGI = f"{GUNICORN} django.core.wsgi:get_wsgi_application()"
ASGI = f"{UVICORN} --factory django.core.asgi:get_asgi_application"
FASTAPI, FLASK = "services.fastapi_service", "services.flask_service"
SERVERS = {
    "django-wsgi-psycopg": WSGI,
    "django-wsgi-psycopg2": WSGI,
    "django-asgi-psycopg": ASGI,
    "fastapi-sync-psycopg": f"{UVICORN} {FASTAPI}:sync_app",
    "fastapi-async-psycopg": f"{UVICORN} {FASTAPI}:async_app",
    "fastapi-sync-psycopg2": f"{UVICORN} --factory {FASTAPI}:psycopg2_app",
    "fastapi-async-asyncpg": f"{UVICORN} --factory {FASTAPI}:asyncpg_app",
    "flask-psycopg": f"{GUNICORN} {FLASK}:make_app('psycopg')",
    "flask-psycopg2": f"{GUNICORN} {FLASK}:make_app('psycopg2')",
}
# Each of the script's three runs takes a few. Its first list gets the whole suite, and its second
# only the part about transactions.
RUNS = {
    "c": (
        ["django-asgi-psycopg", "fastapi-async-asyncpg", "flask-psycopg2"],
        ["django-wsgi-psycopg2", "fastapi-sync-psycopg", "fastapi-sync-psycopg2"],
    ),
    "portable": (
        ["django-wsgi-psycopg"],
        ["fastapi-async-psycopg", "flask-psycopg"],
    ),
    "oldest": (
        ["django-wsgi-psycopg2", "fastapi-sync-psycopg2", "flask-psycopg"],
        ["django-asgi-psycopg", "fastapi-async-asyncpg"],
    ),
}
WHOLE, THIN = RUNS["oldest" if "IDEM_OLDEST" in os.environ else os.environ["IDEM_EDITION"]]

pytestmark = [pytest.mark.edition, pytest.mark.oldest]

NODE_SERVICE = """
import express from "express";
import { guard, sendProblem } from "idempotency-pg/express";
import pg from "pg";

const order = guard(async (db, { req }) => {
  const sql = "INSERT INTO work (mark) VALUES ($1) RETURNING id";
  const { rows } = await db.query(sql, [req.get("X-Mark")]);
  return Response.json(rows[0], { status: 201 });
}, { pool: new pg.Pool(), scope: (req) => req.get("X-User") });
express().post("/orders/*rest", order).use(sendProblem).listen({ fd: Number(process.argv[1]) });
"""


@contextmanager
def running(command, folder, **variables):
    """The socket listens before the server starts, so a request simply waits for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        words = [word.replace("{fd}", str(fd)) for word in command]
        environment = {**os.environ, "SERVING": "1", **variables}
        server = subprocess.Popen(words, cwd=folder, env=environment, pass_fds=[fd])
    try:
        assert httpx.get(f"{url}/absent", timeout=180).status_code == 404
        yield url
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module", params=WHOLE + THIN)
def python(request, django_db_setup):
    command, driver = SERVERS[request.param].split(), request.param.rpartition("-")[2]
    with running(command, PACKAGE / "tests", DJANGO_DRIVER=driver) as url:
        yield url


@pytest.fixture(scope="module")
def node(django_db_setup):
    with running(["node", "--input-type=module", "--eval", NODE_SERVICE, "{fd}"], SUITE) as url:
        yield url


def test_the_shared_suite(python, request):
    # No framework lets a view send its response. Django's queries cannot outlive their view.
    without = ["--without", "response-object"]
    name = request.node.callspec.id
    if "django" in name:
        without += ["--without", "late-queries"]
        if "psycopg2" in name or django.VERSION < (5, 1):
            without += ["--without", "pool"]
    part = ["--transactions-only"] if name in THIN else []
    command = ["tsx", "--test-reporter", "spec", SUITE / "src/main.ts", python, *without, *part]
    command += ["--corrections"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("first_to_node", [True, False], ids=["from Node.js", "to Node.js"])
@pytest.mark.parametrize(
    "body",
    [
        lambda text: {"json": {"amount": 10.5, "text": f"é\0😀{text}"}},
        lambda text: {"data": {"z": text, "a": "é"}},
        lambda text: {"data": {"z": text}, "files": {"file": upload()["file"]}},
    ],
    ids=["json", "form", "multipart"],
)
def test_a_retry_replays_in_the_other_language(python, node, key, rows, first_to_node, body):
    def send(url, text):
        headers = {"Idempotency-Key": key, "X-User": "s", "X-Mark": key}
        return httpx.post(
            f"{url}/orders/%C3%A9?b=1&a=2", headers=headers, timeout=180, **body(text)
        )

    one, other = (node, python) if first_to_node else (python, node)
    first, retry = send(one, "same"), send(other, "same")
    assert (first.status_code, is_replay(first)) == (201, False)
    assert (retry.status_code, is_replay(retry), retry.content) == (201, True, first.content)
    assert retry.headers["Content-Type"] == first.headers["Content-Type"]
    assert (refusal(send(other, "changed")), rows()) == ((422, "key-reused"), 1)
