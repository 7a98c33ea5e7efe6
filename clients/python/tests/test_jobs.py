"""once and leased on psycopg. Each test runs on a synchronous and an asynchronous connection."""

import asyncio
from contextlib import contextmanager, suppress
from datetime import timedelta
from inspect import isawaitable

import psycopg
import pytest
from psycopg.rows import dict_row
from support import wait_until

import idempotency_pg
from idempotency_pg import InProgress, InvalidInput, KeyReused, LeaseLost, TransactionError, aio

HOUR = timedelta(hours=1)


class Worker:
    """Drives either kind of connection from a synchronous test."""

    def __init__(self, is_async, key):
        self.loop, self.key = asyncio.new_event_loop(), key
        self.module = aio if is_async else idempotency_pg
        kind = psycopg.AsyncConnection if is_async else psycopg.Connection
        self.db = self.run(kind.connect(autocommit=True, row_factory=dict_row))

    def run(self, result):
        return self.loop.run_until_complete(result) if isawaitable(result) else result

    @contextmanager
    def enter(self, block):
        if self.module is not aio:
            with block as value:
                yield value
            return
        value = self.run(block.__aenter__())
        try:
            yield value
        except Exception as error:
            if not self.run(block.__aexit__(type(error), error, None)):
                raise
        else:
            self.run(block.__aexit__(None, None, None))

    def once(self, **options):
        return self.enter(self.module.once(self.db, self.key, scope="s", **options))

    def leased(self, lease=HOUR, **options):
        return self.enter(self.module.leased(self.db, self.key, scope="s", lease=lease, **options))

    def transaction(self):
        return self.enter(self.db.transaction())

    def write(self):
        self.run(self.db.execute("INSERT INTO work (mark) VALUES (%s)", [self.key]))


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def worker(request, other, key):
    worker = Worker(request.param, key)
    yield worker
    worker.run(worker.db.close())
    worker.loop.close()


def test_once_commits_once_even_if_the_block_does_not_ask(worker, rows):
    seen = []
    for request in {"a": 1, "b": 2}, {"b": 2.0, "a": 1}:
        with worker.once(request=request) as attempt:
            seen.append((attempt.is_new, attempt.result))
            worker.write()
            attempt.result = {"text": "é %s '", "pair": (len(seen), 2)}
        assert attempt.result == {"text": "é %s '", "pair": [1, 2]}
    assert seen == [(True, None), (False, attempt.result)]
    assert rows() == 1


def test_once_refuses_another_request(worker):
    with worker.once(request=1):
        pass
    with pytest.raises(KeyReused), worker.once(request=2):
        pytest.fail("the block ran")


def test_once_leaves_the_key_free_after_an_exception(worker, rows, state):
    with suppress(ZeroDivisionError), worker.once():
        worker.write()
        raise ZeroDivisionError
    assert (rows(), state()) == (0, "absent")


def test_once_does_not_hide_a_swallowed_error(worker, state):
    swallowed = suppress(psycopg.errors.UniqueViolation)
    with pytest.raises(psycopg.errors.InFailedSqlTransaction), worker.once(), swallowed:
        worker.run(worker.db.execute("INSERT INTO taken VALUES (1)"))
    assert state() == "absent"


def test_once_is_part_of_an_open_transaction(worker, rows, state):
    with worker.transaction():
        with worker.once():
            worker.write()
        assert rows() == 0
    assert (rows(), state()) == (1, "completed")


@pytest.mark.parametrize("wait", [None, timedelta(milliseconds=10)])
def test_once_reports_another_attempt(worker, other, key, wait):
    first = idempotency_pg.once(other, key, scope="s")
    with first, pytest.raises(InProgress, match=key), worker.once(wait=wait):
        pytest.fail("the block ran")


def test_a_key_expires_after_its_ttl(worker, state):
    with worker.once(ttl=timedelta(milliseconds=1)):
        pass
    wait_until(lambda: state() == "absent")


def test_a_lease_is_committed_first_and_finished_by_the_end_of_its_block(worker, other, state):
    with worker.leased():
        assert other.execute(
            "SELECT status FROM idempotency.keys WHERE key = %s", [worker.key]
        ).fetchall() == [("in_progress",)]
    assert state() == "completed"


def test_a_retry_goes_on_from_the_checkpoint(worker, rows):
    with suppress(ZeroDivisionError), worker.leased() as lease:
        worker.run(lease.save({"step": 1}))
        worker.run(lease.save())
        assert lease.checkpoint == {"step": 1}
        raise ZeroDivisionError
    with worker.leased() as lease, worker.transaction():
        assert (lease.is_new, lease.attempt, lease.checkpoint) == (True, 2, {"step": 1})
        worker.write()
        worker.run(lease.finish([7]))
    with worker.leased() as lease:
        assert (lease.is_new, lease.result, rows()) == (False, [7], 1)
        with pytest.raises(TransactionError, match="is_new"):
            worker.run(lease.finish([8]))


def test_a_finish_that_rolls_back_releases_the_key(worker, state):
    with suppress(ZeroDivisionError), worker.leased() as lease, worker.transaction():
        worker.run(lease.finish())
        raise ZeroDivisionError
    assert state() == "abandoned"


def test_a_slow_attempt_is_fenced(worker, other, key, rows, state):
    def be_slow():
        with worker.leased(timedelta(milliseconds=1), renew_for=timedelta(0)) as slow:
            wait_until(lambda: state() == "abandoned")
            with idempotency_pg.leased(other, key, scope="s", lease=HOUR):
                pass
            with worker.transaction():
                worker.write()
                worker.run(slow.finish())

    with pytest.raises(LeaseLost):
        be_slow()
    assert rows() == 0


def test_a_lease_is_refused_where_it_would_not_commit(worker, state):
    with worker.transaction(), pytest.raises(TransactionError, match="autocommit"), worker.leased():
        pytest.fail("the block ran")
    worker.run(worker.db.set_autocommit(False))
    with pytest.raises(TransactionError, match="autocommit"), worker.leased():
        pytest.fail("the block ran")
    assert state() == "absent"


def test_a_leases_result_is_stored_by_the_end_of_its_block(worker):
    with worker.leased() as lease:
        lease.result = 7
    with worker.leased() as lease:
        assert lease.result == 7
        with pytest.raises(TransactionError, match="already finished"):
            lease.result = 8


@pytest.mark.parametrize(("name", "options"), [("once", {}), ("leased", {"lease": HOUR})])
def test_a_decorated_function_runs_once_for_each_key(worker, key, name, options):
    calls = []

    def work(number, amount):
        calls.append(number)
        return number, len(calls)

    async def work_async(number, amount):
        return work(number, amount)

    decorate = getattr(worker.module, name)(
        worker.db,
        lambda number, amount: f"{key}-{number}",
        scope="s",
        request=lambda number, amount: amount,
        **options,
    )
    right, wrong = (work_async, work) if worker.module is aio else (work, work_async)
    guarded = decorate(right)
    assert [worker.run(guarded(n, amount=5)) for n in (1, 2, 1)] == [[1, 1], [2, 2], [1, 1]]
    with pytest.raises(KeyReused):
        worker.run(guarded(1, amount=6))
    assert calls == [1, 2]
    with pytest.raises(TypeError, match="async"):
        decorate(wrong)


@pytest.mark.parametrize(
    "wrong", [{"key": 5}, {"scope": None}, {"ttl": 60}, {"lease": 30}, {"lease": None}]
)
def test_an_argument_of_the_wrong_type_is_named(worker, wrong):
    arguments = {"key": "k", "scope": "s", "lease": HOUR, **wrong}
    named = pytest.raises(TypeError, match=f"{next(iter(wrong))} must be")
    with named, worker.enter(worker.module.leased(worker.db, **arguments)):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    "wrong", [{"key": key} for key in (" ", "k" * 1025, "\0", "\ud800")] + [{"request": "\0"}]
)
def test_input_that_cannot_be_stored_has_its_own_error(worker, wrong):
    block = worker.module.once(worker.db, **{"key": "k", "scope": "s", **wrong})
    with pytest.raises(InvalidInput), worker.enter(block):
        pytest.fail("the block ran")


@pytest.mark.parametrize(("name", "options"), [("once", {}), ("leased", {"lease": HOUR})])
def test_a_key_belongs_to_one_function_unless_it_was_stored_without_one(other, key, name, options):
    def charge(key):
        return "charged"

    def refund(key):
        return "refunded"

    guard = getattr(idempotency_pg, name)(other, lambda key: key, scope="s", **options)
    assert guard(charge)(key) == "charged"
    with pytest.raises(KeyReused):
        guard(refund)(key)
    with other.transaction():  # As version 0.3.0 stored it.
        other.execute("SELECT idem_begin(%s, NULL, 's')", [key + "-old"])
        other.execute("""SELECT idem_finish(%s, '"old"', 's')""", [key + "-old"])
    assert guard(charge)(key + "-old") == "old"


@pytest.mark.edition
def test_a_key_that_was_spent_and_left_runs_nothing(other, key):
    with suppress(ZeroDivisionError), idempotency_pg.leased(other, key, scope="s", lease=HOUR):
        idempotency_pg.spend()
        raise ZeroDivisionError
    assert idempotency_pg.lookup(other, key, scope="s").status == "interrupted"
    for guard, options in (idempotency_pg.once, {}), (idempotency_pg.leased, {"lease": HOUR}):
        with pytest.raises(idempotency_pg.Interrupted), guard(other, key, scope="s", **options):
            pytest.fail("the block ran")


def test_a_decorated_function_raises_its_own_stop_iteration(other, key):
    with pytest.raises(StopIteration):
        idempotency_pg.once(other, key, scope="s")(lambda: next(iter([])))()
