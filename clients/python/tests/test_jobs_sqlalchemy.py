"""What is particular to once and leased on a SQLAlchemy session."""

from contextlib import suppress

import pytest
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from workers import HOUR, SESSIONS, Work, done, entered, on, worker  # noqa: F401

import idempotency_pg
from idempotency_pg import InProgress, InvalidInput, KeyReused, TransactionError
from idempotency_pg.sqlalchemy import leased, once

# ruff: noqa: F811, PT012
BOTH = ["Session psycopg", "AsyncSession asyncpg"]


@pytest.fixture
def engine(other):
    engine = create_engine("postgresql+psycopg://")
    yield engine
    engine.dispose()


@pytest.mark.edition
@pytest.mark.oldest
@on(SESSIONS)
async def test_once_commits_the_sessions_work_with_the_key(worker, other, key, rows, state):
    with suppress(ZeroDivisionError):
        async with worker.once():
            await worker.write()
            await done(worker.db.commit())
            raise ZeroDivisionError
    assert (rows(), state()) == (0, "absent")

    with idempotency_pg.once(other, key, scope="s", ttl=HOUR / 1e9), pytest.raises(InProgress):
        async with worker.once():
            pytest.fail("the block ran")
    for result in "é %s :a", "second":
        async with worker.once(request=1, ttl=HOUR) as attempt:
            await worker.write()
            attempt.result = result
        assert (attempt.result, rows(), worker.db.in_transaction()) == ("é %s :a", 1, False)
    for request, error in (2, KeyReused), ("\0", InvalidInput):
        with pytest.raises(error):
            async with worker.once(request=request):
                pytest.fail("the block ran")


@on(BOTH)
async def test_once_commits_a_transaction_that_the_session_began_by_itself(worker, rows):
    for count in 1, 2:
        await worker.write("-before")
        async with worker.once():
            await worker.write()
        assert (rows("-before"), rows()) == (count, 1)


@on(BOTH)
async def test_once_is_a_savepoint_in_a_block_of_the_applications(worker, rows, state):
    async with worker.transaction():
        await worker.write("-before")
        with suppress(ZeroDivisionError):
            async with worker.once():
                await worker.write()
                raise ZeroDivisionError
        async with worker.once():
            await worker.write()
        assert state() == "in_progress"
    assert (rows("-before"), rows(), state()) == (1, 1, "completed")


@on(BOTH)
async def test_once_can_be_nested(worker, key, rows):
    for outer in "-a", "-b":
        async with entered(once(worker.db, key + outer, scope="s")):
            await worker.write("-outer")
            async with worker.once():
                await worker.write()
    assert (rows("-outer"), rows()) == (2, 1)


@on(BOTH)
@pytest.mark.parametrize("guard", ["once", "leased"])
async def test_a_rollback_goes_back_to_the_last_commit(worker, rows, state, guard):
    async with getattr(worker, guard)():
        await worker.write()
        await done(worker.db.commit())
        await worker.write("-undone")
        await done(worker.db.flush())
        await done(worker.db.rollback())
    assert (rows(), rows("-undone"), state()) == (1, 0, "completed")


@on(["Session psycopg"])
@pytest.mark.parametrize("guard", ["once", "leased"])
async def test_a_rollback_past_a_commit_in_a_savepoint_finishes_no_key(worker, rows, guard):
    with pytest.raises(TransactionError, match="undone"):
        async with getattr(worker, guard)():
            with worker.db.begin_nested():
                await worker.write()
                worker.db.commit()
            worker.db.rollback()
    assert rows() == 0


@on(BOTH)
@pytest.mark.parametrize("guard", ["once", "leased"])
async def test_a_write_on_a_services_own_session_is_refused(worker, key, rows, guard):
    async def credit(mark):
        async with entered(type(worker.db)(worker.engine)) as own:
            own.add(Work(mark=mark))
            await done(own.commit())

    with pytest.raises(TransactionError, match="apart"):
        async with getattr(worker, guard)():
            with idempotency_pg.apart():
                await credit(key + "-log")
            await credit(key)
    assert (rows(), rows("-log")) == (0, 1)


@on(BOTH)
async def test_a_flush_that_fails_at_the_end_releases_the_key(worker, other, key, state):
    [taken] = other.execute("INSERT INTO work (mark) VALUES ('') RETURNING id").fetchone()
    with pytest.raises(Exception, match=r"non-DEFAULT|duplicate"):
        async with worker.leased():
            worker.db.add(Work(id=taken, mark=key))
    assert (state(), worker.db.in_transaction()) == ("abandoned", False)


@on(BOTH)
async def test_under_a_lease_a_commit_waits_for_a_checkpoint_or_the_finish(worker, rows, state):
    async with worker.leased() as lease:
        await worker.write()
        await done(worker.db.commit())
        assert rows() == 0
        await done(lease.save("one"))
        await worker.write()
        await done(worker.db.commit())
        assert rows() == 1
        await done(lease.finish())
        await done(worker.db.commit())
        assert (rows(), state()) == (2, "completed")


@on(BOTH)
async def test_a_session_holds_no_connection_during_the_call(worker):
    await worker.write()
    await done(worker.db.commit())
    row = (await done(worker.db.scalars(select(Work).filter_by(mark=worker.key)))).one()
    async with worker.leased() as lease:
        for name in "one", "two":
            await worker.execute("SELECT 1")
            seen = await worker.step(
                lease, name, lambda _: [row.mark, worker.engine.pool.checkedout()]
            )
            assert seen == [worker.key, 0]


@on(BOTH)
async def test_a_lease_is_refused_where_it_would_commit_too_much_or_too_little(worker, key, state):
    async def refused(message):
        with pytest.raises(TransactionError, match=message):
            async with worker.leased(key + "-inner"):
                pytest.fail("the block ran")

    async with worker.transaction():
        await refused(r"session\.begin\(\)")
    async with worker.once():
        await refused("option lease")
    await worker.write()
    await refused("uncommitted writes")
    await done(worker.db.flush())
    await refused("uncommitted writes")


@on(BOTH)
async def test_a_checkpoint_is_refused_in_a_savepoint(worker):
    with pytest.raises(TransactionError, match="cannot commit"):
        async with worker.leased() as lease, worker.transaction():
            await done(lease.save(1))


@pytest.mark.parametrize(("guard", "options"), [(once, {}), (leased, {"lease": HOUR})])
def test_a_function_is_guarded_on_a_scoped_session(engine, key, rows, guard, options):
    session = scoped_session(sessionmaker(engine))

    @guard(session, lambda mark: mark, scope="s", **options)
    def task(mark):
        session.add(row := Work(mark=mark))
        session.commit()
        return row.id

    first = task(key)
    session.remove()
    assert (task(key), rows()) == (first, 1)
    session.remove()


@pytest.mark.parametrize(("guard", "options"), [(once, {}), (leased, {"lease": HOUR})])
def test_work_that_cannot_commit_with_the_key_is_refused(engine, key, rows, state, guard, options):
    autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")
    second = create_engine(engine.url)
    for session in Session(autocommit), Session(engine, binds={Work: second}):
        refused = pytest.raises(TransactionError, match=r"AUTOCOMMIT|other binds")
        with session, refused, guard(session, key, scope="s", **options):
            session.add(Work(mark=key))
        assert (rows(), state()) in [(0, "absent"), (0, "abandoned")]
    second.dispose()


def test_a_lease_can_be_tested_in_a_transaction_that_is_rolled_back(engine, key, rows, state):
    with engine.connect() as connection:
        connection.begin()
        refused = pytest.raises(TransactionError, match="create_savepoint")
        with refused, leased(Session(connection), key, scope="s", lease=HOUR):
            pytest.fail("the block ran")
        session = Session(connection, join_transaction_mode="create_savepoint")
        for is_new in True, False:
            with leased(session, key, scope="s", lease=HOUR) as lease:
                assert lease.is_new == is_new
                if is_new:
                    lease.step("one", lambda key: 1, lambda _: session.add(Work(mark=key)))
                    lease.step("two", lambda key: 2)
        assert session.query(Work).filter_by(mark=key).count() == 1
    assert (rows(), state()) == (0, "absent")


@pytest.mark.parametrize(("guard", "options"), [(once, {}), (leased, {"lease": HOUR})])
def test_a_commit_through_the_connection_is_refused(engine, key, rows, state, guard, options):
    refused = pytest.raises(TransactionError, match="COMMIT")
    with Session(engine) as session, refused, guard(session, key, scope="s", **options):
        session.add(Work(mark=key))
        session.flush()
        session.connection().commit()
    assert (rows(), state()) in [(0, "absent"), (0, "abandoned")]


@on(["AsyncSession asyncpg"])
@pytest.mark.parametrize(("guard", "options"), [(once, {}), (leased, {"lease": HOUR})])
async def test_a_synchronous_job_works_inside_run_sync(worker, key, rows, guard, options):
    def job(session):
        session.execute(select(1))
        with guard(session, key, scope="s", **options):
            session.add(Work(mark=key))

    await worker.db.run_sync(job)
    assert rows() == 1
