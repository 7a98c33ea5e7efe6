"""Installing an edition, and forgetting keys."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files
from io import StringIO

import psycopg
import psycopg2
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from psycopg import sql
from psycopg.rows import dict_row
from sqlalchemy import NullPool, create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session
from support import PACKAGE

from idempotency_pg import IdempotencyError, install, once
from idempotency_pg.testing import forget_keys

pytestmark = pytest.mark.edition

PORTABLE = subprocess.check_output([PACKAGE.parent.parent / "run", "portable"], text=True)


@pytest.fixture
def db(empty_database):
    with psycopg.connect(dbname=empty_database, autocommit=True) as db:
        yield db


def installed_edition(db):
    query = "SELECT FROM pg_extension WHERE extname = 'idempotency'"
    db.execute("SELECT idem_lookup('key')")
    return "c" if db.execute(query).rowcount else "portable"


def is_new(db):
    with once(db, "key", scope="s") as attempt:
        return attempt.is_new


def portable_version(db, new=None):
    if new:
        db.execute(
            "CREATE OR REPLACE FUNCTION idempotency.portable_version() RETURNS text"
            f" LANGUAGE sql STABLE RETURN '{new}'"
        )
    return db.execute("SELECT idempotency.portable_version()").fetchone()[0]


def test_the_migration_takes_the_servers_edition_with_only_createdb(other, edition):
    query = "SELECT rolsuper, rolcreaterole, rolcreatedb FROM pg_roles WHERE rolname = user"
    assert other.execute(query).fetchone() == (False, False, True)
    assert installed_edition(other) == edition


def test_installing_again_keeps_the_keys_and_forgetting_does_not(empty_database, edition):
    url = f"postgresql+psycopg:///{empty_database}"
    with psycopg.connect(dbname=empty_database, autocommit=True, row_factory=dict_row) as db:
        with pytest.raises(IdempotencyError, match=r"idempotency_pg\.install"):
            is_new(db)
        install(url)
        assert (installed_edition(db), is_new(db)) == (edition, True)
        install(db)
        assert not is_new(db)
        forget_keys(url)
        assert is_new(db)


def test_several_workers_may_install_at_once(db, edition):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(install, [f"dbname={db.info.dbname}"] * 4))
    assert installed_edition(db) == edition


def engine(driver, name):
    return create_engine(f"postgresql+{driver}:///{name}", poolclass=NullPool)


def with_psycopg2(name):
    with closing(psycopg2.connect(dbname=name)) as connection, connection:
        install(connection)


def with_the_connection_under_sqlalchemys(name):
    with engine("psycopg", name).begin() as connection:
        install(connection.connection)


def with_a_session(name):
    with Session(engine("psycopg2", name)) as session, session.begin():
        install(session)


def with_alembic(name):
    with engine("psycopg", name).begin() as connection:
        install(Operations(MigrationContext.configure(connection)).get_bind())


def with_alembic_offline(name):
    script = StringIO()
    options = {"as_sql": True, "literal_binds": True, "output_buffer": script}
    install(Operations(MigrationContext.configure(url="postgresql://", opts=options)).get_bind())
    command = ["psql", "-Xq", "--set", "ON_ERROR_STOP=1", name]
    subprocess.run(command, input=script.getvalue(), text=True, check=True)
    assert files("idempotency_pg").joinpath("install.sql").read_text().rstrip() in script.getvalue()


def with_asyncpg(name):
    async def main():
        url = f"postgresql+asyncpg:///{name}"
        async with create_async_engine(url, poolclass=NullPool).begin() as connection:
            with pytest.raises(TypeError, match="run_sync"):
                install(connection)
            await connection.run_sync(install)
        forget_keys(url)

    asyncio.run(main())


def without_psycopg(name):
    code = "import sys; sys.modules['psycopg'] = None; import idempotency_pg as i; i.install(%r)"
    subprocess.run([sys.executable, "-c", code % f"postgresql:///{name}"], check=True)


@pytest.mark.oldest
@pytest.mark.parametrize(
    "way",
    [
        with_psycopg2,
        with_the_connection_under_sqlalchemys,
        with_a_session,
        lambda name: install(engine("psycopg2", name)),
        with_alembic,
        with_alembic_offline,
        with_asyncpg,
        without_psycopg,
    ],
)
def test_install_takes_what_an_application_has(db, edition, way):
    way(db.info.dbname)
    assert (installed_edition(db), is_new(db)) == (edition, True)


def test_the_keys_serve_every_tenant_and_outlive_the_first(db, edition):
    # PostgreSQL refuses quotes in the schema of an extension.
    schema = "5% :É" if edition == "c" else """it's "$$" 5% \\ :É"""
    for tenant in "first", "second":
        db.execute(f"CREATE SCHEMA {tenant}; SET search_path = {tenant}")
        install(db, schema=schema)
        assert db.execute("SHOW search_path").fetchone() == (tenant,)
        assert is_new(db) == (tenant == "first")
    db.execute("DROP SCHEMA first CASCADE")
    assert not is_new(db)
    db.execute(sql.SQL("SELECT {}.idem_lookup('key')").format(sql.Identifier(schema)))


@pytest.mark.parametrize("schema", ["", "é" * 32])
def test_a_schema_that_cannot_serve_is_refused(schema):
    with pytest.raises(ValueError, match="schema"):
        install("dbname=unused", schema=schema)


def test_the_last_migration_upgrades_the_portable_edition(db):
    def migrate(*arguments):
        command = [sys.executable, "-m", "django", "migrate", "idempotency_pg", *arguments]
        environment = {**os.environ, "PGDATABASE": db.info.dbname}
        subprocess.run(command, cwd=os.path.dirname(__file__), env=environment, check=True)

    migrate("0002", "--fake")
    db.execute(PORTABLE)
    current = portable_version(db)
    assert (portable_version(db, "0.3.0"), is_new(db)) == ("0.3.0", True)
    migrate()
    assert (portable_version(db), is_new(db)) == (current, False)


def test_install_leaves_no_connection_for_forked_workers_to_share(db):
    pooled, drivers = create_engine(f"postgresql+psycopg:///{db.info.dbname}"), []
    event.listen(pooled, "connect", lambda driver, _: drivers.append(driver))
    install(pooled)
    assert ([driver.closed for driver in drivers], is_new(db)) == ([True], True)
