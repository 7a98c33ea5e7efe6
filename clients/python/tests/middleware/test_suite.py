"""The shared suite for the middleware, which starts, freezes and kills real servers."""

import json
import os
import subprocess
import sys

import pytest
from support import PACKAGE, SUITE

from idempotency_pg import install

# Each of the script's three runs takes a few services, and names the suite's parts for each.
# The middleware gets the application's alias or engine, a second one, or one for another database.
RUNS = {
    "c": [
        ("django", "psycopg", "same", "comparison rules format crashes"),
        ("fastapi-async", "asyncpg", "same", "comparison rules format options crashes crowd"),
        ("flask", "psycopg2", "second", "comparison rules format options"),
    ],
    "portable": [
        ("django-async", "psycopg", "second", "comparison rules options crowd"),
        ("fastapi-async", "psycopg", "same", "pgbouncer"),
        ("flask", "psycopg", "same", "comparison crashes crowd"),
    ],
    "oldest": [
        ("django", "psycopg2", "same", "comparison crashes"),
        ("fastapi", "psycopg2", "same", "comparison rules"),
        ("fastapi-async", "asyncpg", "elsewhere", "comparison"),
    ],
}
RUN = RUNS["oldest" if "IDEM_OLDEST" in os.environ else os.environ["IDEM_EDITION"]]


@pytest.mark.edition
@pytest.mark.oldest
@pytest.mark.parametrize(("framework", "driver", "keys", "parts"), RUN)
def test_the_middleware_suite(django_db_setup, request, framework, driver, keys, parts):
    service = [sys.executable, "-m", "middleware.service", framework, driver]
    if keys == "second":
        service.append(os.environ["PGDATABASE"])
    elif keys == "elsewhere":
        service.append(name := request.getfixturevalue("empty_database"))
        install(f"postgresql:///{name}")
    main = ["tsx", "--test-reporter", "spec", SUITE / "src/middleware/main.ts"]
    options = ["--crowd=50", *(f"--only={part}" for part in parts.split())]
    done = subprocess.run(
        [*main, "--service", json.dumps(service), *options],
        cwd=PACKAGE / "tests",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
