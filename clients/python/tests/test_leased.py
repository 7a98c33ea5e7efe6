"""Steps, renewal, lookup and the job for abandoned keys, on every kind of connection."""

import json
import threading
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

import psycopg
import pytest
from support import SUITE
from workers import ALL, FEW, HOUR, done, on, worker  # noqa: F401

import idempotency_pg
from idempotency_pg import (
    IdempotencyError,
    InProgress,
    InvalidInput,
    LeaseLost,
    TransactionError,
    current_lease,
)

# ruff: noqa: F811, PT012
BRIEF = timedelta(milliseconds=150)


def never(_):
    pytest.fail("the call was made")


@pytest.fixture
def stored(other, key):
    def column(name):
        query = f"SELECT {name} FROM idempotency.keys WHERE key = %s"
        return other.execute(query, [key]).fetchone()[0]

    return column


@pytest.fixture
def take_over(other, key):
    def take_over():
        with idempotency_pg.leased(other, key, scope="s", lease=HOUR) as lease:
            lease.result = "the other's"

    return take_over


async def abandon(worker, key=None, **options):
    with suppress(ZeroDivisionError):
        async with worker.leased(key, **{"kind": worker.key, **options}) as lease:
            await worker.step(lease, "charge", lambda key: "ch_1")
            raise ZeroDivisionError


@pytest.mark.edition
@pytest.mark.oldest
@on(ALL)
async def test_a_retry_goes_on_from_the_saved_steps(worker, rows, stored):
    keys, value = [], {"z": "é\0\ud800%s", "a": (1.0, 2**70)}
    as_stored = {**value, "a": [1.0, 2**70]}

    def fail(key):
        keys.append(key)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        async with worker.leased() as lease:
            assert current_lease() is lease
            first = await worker.step(lease, "one", lambda key: value, lambda _: worker.write("-1"))
            assert (first, rows("-1")) == (as_stored, 1)
            await done(lease.save({"mine": 1}))
            await worker.step(lease, "two", fail)
    found = await worker.lookup()
    assert (found.status, found.steps, found.checkpoint) == (
        "abandoned",
        {"one": first},
        {"mine": 1},
    )

    async with worker.leased() as lease:
        assert (lease.attempt, lease.checkpoint) == (2, {"mine": 1})
        assert list((await worker.step(lease, "one", never, never)).items()) == [*first.items()]
        assert await worker.step(lease, "two", keys.append) is None
        async with worker.transaction():
            await worker.write()
            await done(lease.finish([7]))
    found = await worker.lookup()
    assert (found.status, found.result, found.steps, found.attempt) == ("completed", [7], {}, 2)
    assert (keys[0], rows(), rows("-1"), found.expires_at) == (keys[1], 1, 1, stored("expires_at"))


def test_the_key_that_is_passed_on_is_that_of_the_vectors(other):
    vectors = json.loads((SUITE / "src/leased-vectors.json").read_text("utf-8"))
    for scope, key, name, expected in vectors:
        with idempotency_pg.leased(other, key, scope=scope, lease=HOUR) as lease:
            assert lease.step(name, lambda key: key) == expected
        other.execute("DELETE FROM idempotency.keys WHERE (scope, key) = (%s, %s)", [scope, key])
    assert vectors


@on(["psycopg"])
async def test_a_checkpoint_is_stored_as_released_unless_it_looks_like_ours(worker, stored):
    for value, is_plain in ({"a": [1]}, True), ({"idempotency-pg": 1}, False), (0, True):
        with suppress(ZeroDivisionError):
            async with worker.leased() as lease:
                lease.save(value)
                raise ZeroDivisionError
        assert (await worker.lookup()).checkpoint == value
        assert stored("checkpoint") == value if is_plain else stored("checkpoint") != value
        worker.db.execute("DELETE FROM idempotency.keys WHERE key = %s", [worker.key])


@on(FEW)
async def test_a_steps_writes_commit_only_with_it(worker, rows):
    async def fail(_):
        await worker.write()
        await worker.execute("INSERT INTO taken VALUES (1)")

    async def hide(_):
        with suppress(Exception):
            await fail(_)

    async with worker.leased() as lease:
        for writes in fail, hide:
            with pytest.raises(Exception, match=r"duplicate key|aborted"):
                await worker.step(lease, "one", lambda key: 1, writes)
            assert ((await worker.lookup()).steps, rows()) == ({}, 0)
        assert await worker.step(lease, "one", lambda key: 2, lambda _: worker.write()) == 2
    assert rows() == 1


@on(["psycopg"])
@pytest.mark.parametrize("result", [object(), float("nan"), {1, 2}], ids=repr)
async def test_a_result_that_cannot_be_stored_names_its_step(worker, state, result):
    with pytest.raises(InvalidInput, match="step 'charge'"):
        async with worker.leased() as lease:
            # Even if it is caught, the key must not finish as if there had been no charge.
            with suppress(InvalidInput):
                lease.step("charge", lambda key: result)
    assert state() == "abandoned"


@on(["Session psycopg2"])
async def test_a_result_past_the_limit_names_its_step(worker):
    with pytest.raises(InvalidInput, match="step 'charge'") as raised:
        async with worker.leased() as lease:
            lease.step("charge", lambda key: "secret" * 3_000_000)
    assert "secret" not in str(raised.value)


@on(["psycopg"])
async def test_misuse_of_steps_is_refused(worker):
    async def unawaited(_):
        pass

    with pytest.raises(TransactionError, match="no lease"):
        current_lease()
    async with worker.leased() as lease:
        lease.step("one", lambda key: 1)
        with pytest.raises(TransactionError, match="name of its own"):
            lease.step("one", never)
        with pytest.raises(TransactionError, match="still running"):
            lease.step("outer", lambda key: lease.step("inner", never))
        with pytest.raises(TypeError, match="async"):
            lease.step("two", lambda key: 1, unawaited)
        with pytest.raises(InvalidInput, match="empty"):
            lease.step("", never)
        lease.finish()
        with pytest.raises(TransactionError, match="already finished"):
            lease.step("late", never)


@on(FEW)
async def test_no_outside_call_is_made_in_a_transaction(worker, rows, state):
    with pytest.raises(TransactionError, match="outside call"):
        async with worker.leased() as lease, worker.transaction():
            await worker.write()
            await worker.step(lease, "charge", never)
    assert (rows(), state()) == (0, "abandoned")


@pytest.mark.edition
@on(FEW)
async def test_a_finish_that_rolls_back_unseen_releases_the_key(worker, rows, state):
    with pytest.raises(TransactionError, match="rolled back"):
        async with worker.leased() as lease:
            with suppress(ZeroDivisionError):
                async with worker.transaction():
                    await worker.write()
                    await done(lease.finish("paid"))
                    raise ZeroDivisionError
    assert (lease.result, rows(), state()) == (None, 0, "abandoned")


@on(FEW)
async def test_a_finish_that_has_rolled_back_can_be_tried_again(worker, rows):
    async with worker.leased() as lease:
        for divisor in 0, 1:
            with suppress(ZeroDivisionError):
                async with worker.transaction():
                    await worker.write()
                    await done(lease.finish(divisor))
                    _ = 1 / divisor
    assert (lease.result, (await worker.lookup()).result, rows()) == (1, 1, 1)


@on(["psycopg"])
async def test_a_checkpoint_that_has_rolled_back_does_not_return_with_a_step(worker):
    async with worker.leased() as lease:
        with suppress(ZeroDivisionError), worker.db.transaction():
            lease.save("written")
            raise ZeroDivisionError
        lease.step("one", lambda key: 1)
        assert (lease.checkpoint, (await worker.lookup()).checkpoint) == (None, None)


@pytest.mark.edition
@on(ALL)
async def test_a_lease_is_renewed_during_a_slow_call(worker, stored):
    async def slow(key):
        for _ in range(2):
            ends = stored("lease_expires_at")
            await worker.until(lambda ends=ends: stored("lease_expires_at") > ends)

    async with worker.leased(lease=BRIEF) as lease:
        await worker.step(lease, "slow", slow)
    assert not [thread for thread in threading.enumerate() if "renewal" in thread.name]


@on(FEW)
async def test_past_its_limit_a_lease_runs_out_and_its_owner_is_fenced(
    worker, state, take_over, rows
):
    async def slow(key):
        await worker.until(lambda: state() == "abandoned")
        await worker.until(took_over)

    def took_over():
        # On a busy machine, the last renewal may come after the lease has run out once.
        with suppress(InProgress):
            return take_over() or True

    with pytest.raises(LeaseLost):
        async with worker.leased(lease=BRIEF, renew_for=BRIEF) as lease:
            await worker.step(lease, "slow", slow, lambda _: worker.write())
    assert ((await worker.lookup()).result, rows()) == ("the other's", 0)


@on(["psycopg"])
async def test_a_lease_is_renewed_from_its_start(worker, stored):
    async with worker.leased(lease=BRIEF):
        ends = stored("lease_expires_at")
        await worker.until(lambda: stored("lease_expires_at") > ends)


@on(["psycopg"])
async def test_a_step_may_convert_its_result(worker):
    async with worker.leased() as lease:
        assert lease.step("charge", UUID, to_json=str) == idempotency_pg.provider_key("charge")


@on(["psycopg"])
async def test_a_step_past_the_limit_is_refused_before_its_call(worker):
    with pytest.raises(InvalidInput, match="at most 100 steps"):
        async with worker.leased() as lease:
            for number in range(100):
                lease.step(str(number), len)
            lease.step("one more", never)
    assert len((await worker.lookup()).steps) == 100


@pytest.mark.edition
@pytest.mark.oldest
@on(ALL)
async def test_the_job_completes_its_own_kind_from_the_saved_steps(worker, key, rows):
    async def complete(lease):
        charge = await worker.step(lease, "charge", never)
        async with worker.transaction():
            await worker.write()
            await done(lease.finish([charge, lease.request, lease.scope, lease.key]))

    await abandon(worker, request={"amount": "5\1"})
    await abandon(worker, key + "-other", kind="other")
    await abandon(worker, key + "-none", kind=None)
    assert await worker.complete(complete) == (1, 0)
    assert await worker.complete(complete) == (0, 0)
    async with worker.leased(request={"amount": "5\1"}) as late:
        assert (late.is_new, late.result) == (False, ["ch_1", {"amount": "5\1"}, "s", key])
    assert (rows(), (await worker.lookup(key + "-other")).attempt) == (1, 1)


@on(["psycopg"])
async def test_the_job_leaves_a_request_that_failed_before_any_step(worker):
    for _ in range(2):
        with suppress(ZeroDivisionError):
            async with worker.leased(kind=worker.key, request="a card"):
                raise ZeroDivisionError
        assert await worker.complete(never) == (0, 0)
    await abandon(worker, request="a card")
    assert await worker.complete(lambda lease: done(lease.request)) == (1, 0)
    assert (await worker.lookup()).result == "a card"


@pytest.mark.edition
@on(["psycopg", "AsyncSession asyncpg"])
async def test_a_key_that_keeps_failing_holds_up_no_other(worker, key, caplog):
    async def complete(lease):
        if lease.key == key + "-bad":
            await worker.execute("SELECT 1 / 0")

    for suffix in "-bad", "-1", "-2":
        await abandon(worker, key + suffix)
    assert await worker.complete(complete, limit=1) == (0, 1)
    assert await worker.complete(complete, limit=1) == (1, 0)
    assert await worker.complete(complete) == (1, 1)
    assert f"'{key}-bad'" in caplog.text


@on(["psycopg"])
async def test_the_job_skips_what_was_taken_or_deleted_after_it_was_listed(worker, other, key):
    seen = []

    async def complete(lease):
        other.execute("DELETE FROM idempotency.keys WHERE key = %s", [key + "-2"])
        second = idempotency_pg.complete_abandoned(
            other, lambda lease: seen.append(lease.key), kind=key, lease=HOUR
        )
        assert second == (1, 0)

    for suffix in "-1", "-2", "-3":
        await abandon(worker, key + suffix)
    assert (await worker.complete(complete), seen) == ((1, 0), [key + "-3"])


@pytest.mark.edition
@on(["psycopg"])
async def test_the_job_skips_a_key_that_was_spent_after_it_was_listed(worker, other, key):
    async def complete(lease):
        assert lease.key == key + "-1"
        with suppress(ZeroDivisionError), idempotency_pg.leased(other, key, scope="s", lease=HOUR):
            idempotency_pg.spend()
            raise ZeroDivisionError

    for suffix in "-1", "":
        await abandon(worker, key + suffix)
    assert (await worker.complete(complete), (await worker.lookup()).status) == (
        (1, 0),
        "interrupted",
    )


@pytest.mark.edition
@on(["psycopg"])
async def test_the_job_names_the_grant_that_it_needs_and_no_more(worker, other, key):
    role = "job_" + key.replace("-", "")
    await abandon(worker)
    with psycopg.connect(user="postgres", autocommit=True) as job:
        job.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA idempotency TO {role}")
        job.execute(f"SET ROLE {role}")
        with pytest.raises(IdempotencyError, match="GRANT SELECT") as raised:
            idempotency_pg.complete_abandoned(job, never, kind=key, lease=HOUR)
        other.execute(str(raised.value).split(" and ")[-1].rstrip(".") + f" TO {role}")
        completion = idempotency_pg.complete_abandoned(job, lambda _: 1, kind=key, lease=HOUR)
        other.execute(f"REVOKE ALL ON idempotency.keys FROM {role}")
        job.execute(f"RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}")
    assert completion == (1, 0)


@pytest.mark.edition
@on(FEW)
async def test_a_changed_search_path_does_not_keep_a_key_from_finishing(worker, state):
    async with worker.once():
        await worker.execute("SET LOCAL search_path = nowhere")
    assert state() == "completed"


@on(["django", "Session psycopg", "Session psycopg2"])
@pytest.mark.parametrize("start", ["/* undo */ ROLLBACK", "SELECT 1; ROLLBACK"])
async def test_once_refuses_a_rollback_in_any_spelling(worker, key, rows, state, start):
    with pytest.raises(TransactionError, match="ROLLBACK"):
        async with worker.once():
            await worker.execute(f"{start}; INSERT INTO work (mark) VALUES ('{key}')")
    assert (rows(), state()) == (0, "absent")


@pytest.mark.edition
@on(FEW)
async def test_a_changed_role_can_save_and_finish_and_stays(worker, state):
    async with worker.leased() as lease, worker.transaction():
        await worker.execute("SET LOCAL ROLE pg_read_all_stats")
        if not worker.is_session:
            await done(lease.save(1))
        await done(lease.finish())
        await worker.execute("SELECT 1 / (current_user = 'pg_read_all_stats')::integer")
    assert state() == "completed"


@on(["psycopg", "AsyncSession asyncpg"])
async def test_waiting_for_a_lease_ends_with_its_finish_or_with_the_wait(worker, other, key):
    with idempotency_pg.leased(other, key, scope="s", lease=HOUR) as first:
        with pytest.raises(InProgress):
            async with worker.leased(wait=BRIEF):
                pytest.fail("the block ran")
        finisher = threading.Timer(0.05, first.finish, [7])
        finisher.start()
        async with worker.leased(wait=HOUR) as second:
            assert (second.is_new, second.result) == (False, 7)
        finisher.join()


@pytest.mark.edition
@on(["django", "Session psycopg2"])
async def test_a_renewal_does_not_keep_a_connection_waiting_for_a_lock(worker, other, key, caplog):
    starts = set()

    def has_come_twice():
        query = "SELECT query_start FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        starts.update(other.execute(query, [locker.info.backend_pid]))
        return len(starts) > 1

    async with worker.leased(lease=BRIEF, renew_for=HOUR):
        with psycopg.connect() as locker:
            locker.execute("DELETE FROM idempotency.keys WHERE key = %s", [key])
            await worker.until(has_come_twice)
            locker.rollback()
    assert "Could not renew" not in caplog.text
