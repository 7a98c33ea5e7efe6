"""The shared suite for leased routes, which starts, freezes and kills real servers."""

import json
import os
import subprocess
import sys

import pytest
from support import PACKAGE, SUITE

NODE = ["node", "--import", "tsx", str(PACKAGE.parent / "node/test/support/leased-service.ts")]

# Each of the script's three runs takes a few. Sessions share their code, so one has every case.
RUNS = {
    "c": [("django", "psycopg", []), ("fastapi-async", "asyncpg", [])],
    "portable": [
        ("flask", "psycopg2", ["--thin"]),
        ("django", "psycopg2", ["--other", json.dumps(NODE)]),
    ],
    "oldest": [("fastapi-sync", "psycopg", ["--thin"])],
}
RUN = RUNS["oldest" if "IDEM_OLDEST" in os.environ else os.environ["IDEM_EDITION"]]


@pytest.mark.edition
@pytest.mark.oldest
@pytest.mark.parametrize(("framework", "driver", "options"), RUN)
def test_the_leased_suite(django_db_setup, framework, driver, options):
    service = json.dumps([sys.executable, "-m", "services.leased_service", framework, driver])
    main = ["tsx", "--test-reporter", "spec", SUITE / "src/leased-main.ts"]
    done = subprocess.run(
        [*main, "--service", service, "--providers", *options],
        cwd=PACKAGE / "tests",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
