"""`./run test-python` starts the server, and names in IDEM_EDITION the edition that it offers."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg
import pytest
from django.db import connection
from django.test import Client
from django.test.utils import setup_databases, teardown_databases
from django.urls import re_path
from support import SUITE, wait_until

CSRF = "a" * 32


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Every test can run on every machine, so a skip would only hide one."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"No test may be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker):
    """Has Django make and migrate a database, which every test and every service then uses."""
    with django_db_blocker.unblock():
        databases = setup_databases(verbosity=0, interactive=False, serialized_aliases=())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGDATABASE", connection.settings_dict["NAME"])
        with psycopg.connect() as db:
            db.execute((SUITE / "schema.sql").read_text())
        yield
    with django_db_blocker.unblock():
        teardown_databases(databases, verbosity=0)


@pytest.fixture
def other(django_db_setup):
    """A connection that sees only what has really been committed."""
    with psycopg.connect(autocommit=True) as db:
        yield db


@pytest.fixture
def key():
    """Serves as the mark of the test's rows too."""
    return str(uuid4())


@pytest.fixture
def rows(other, key):
    def count(suffix=""):
        query = "SELECT count(*) FROM work WHERE mark = %s"
        return other.execute(query, [key + suffix]).fetchone()[0]

    return count


@pytest.fixture
def state(other, key):
    return lambda: other.execute("SELECT outcome FROM idem_lookup(%s, 's')", [key]).fetchone()[0]


@pytest.fixture
def empty_database(other, key):
    name = "empty_" + key.replace("-", "")
    other.execute(f"CREATE DATABASE {name}")
    yield name
    other.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="module")
def standby(django_db_setup):
    """The folder with the socket of a standby of the tests' server."""
    user = "nobody" if os.geteuid() == 0 else None
    run = partial(subprocess.run, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run(["pg_basebackup", "-U", "postgres", "-D", folder, "-R", "-N", "-c", "fast"])
        run(["pg_ctl", "start", "-D", folder, "-o", f"-k {folder}", "-l", f"{folder}/log"])
        yield folder
        run(["pg_ctl", "stop", "-D", folder, "-m", "immediate"])


@pytest.fixture
def pgbouncer(django_db_setup):
    """The port of a pooler in transaction mode. It only names a socket in the cluster's folder."""
    folder, port = Path(os.environ["PGHOST"]), 6432
    (folder / "users").write_text(f'"{os.environ["PGUSER"]}" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={folder} port={os.environ['PGPORT']}\n[pgbouncer]\n"
        f"unix_socket_dir = {folder}\nlisten_port = {port}\nauth_type = trust\n"
        f"auth_file = {folder}/users\npool_mode = transaction\n"
    )
    user = "nobody" if os.geteuid() == 0 else None
    with subprocess.Popen(["pgbouncer", "--quiet", folder / "pgbouncer.ini"], user=user) as process:
        try:
            wait_until((folder / f".s.PGSQL.{port}").exists)
            yield port
        finally:
            process.kill()
            (folder / f".s.PGSQL.{port}").unlink(missing_ok=True)


@pytest.fixture
def edition():
    return os.environ["IDEM_EDITION"]


@pytest.fixture(params=[False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def serve(request, transactional_db, settings, monkeypatch, key):
    """Routes every path to a Django view, and returns a function that posts to it."""
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", request.param)
    client = Client(enforce_csrf_checks=True, headers={"X-CSRFToken": CSRF})
    client.cookies["csrftoken"] = CSRF

    def post(*args, method="post", has_key=True, **kwargs):
        header = {"HTTP_IDEMPOTENCY_KEY": key} if has_key else {}
        return getattr(client, method)("/", *args, **header, **kwargs)

    def serve(view):
        settings.ROOT_URLCONF = (re_path("", view),)
        return post

    return serve
