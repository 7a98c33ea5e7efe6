"""A view that calls an outside service."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from django.db import Error, connections
from django.http import HttpResponseBase

from .._coroutines import run_now
from .._db.database import Observer, refuse_end_of_transaction
from .._db.django import ViewTransaction, query_text
from .._db.strays import Strays
from .._http.answer import Answer
from .._http.guard import Guard
from .._http.leased import LeasedRoute, TryAgain
from .._http.options import Options
from .._http.problem import Problem
from .._lease.lease import lend
from .._lease.waiting import Patience
from .._sql.calls import Call, Row
from .._sql.statements import find_write
from ._job_database import JobDatabase
from ._response import to_answer, to_response

_IDLE = 0  # libpq's PQTRANS_IDLE.

_WHERE = "outside a step and outside the finish"
_CURE = "Make it in a step's writes, or call lease.finish() in its atomic block."


async def as_answer(response: HttpResponseBase) -> Answer:
    return to_answer(response)


class ViewDatabase(JobDatabase):
    def __init__(self, using: str, options: Options) -> None:
        super().__init__(using)
        self._isolation = options.isolation_statement
        # The first write of the open transaction, and whether a checkpoint or the finish covers it.
        self._write: str | None = None
        self._is_covered = False

    async def fetch(self, call: Call) -> Row:
        self._isolate()
        return await super().fetch(call)

    async def record(self, call: Call) -> None:
        await self.fetch(call)
        self._is_covered = self._connection.in_atomic_block

    async def let_go(self) -> None:
        # Without a pool the connection is this thread's own, and nobody else could use it.
        if self._connection.settings_dict["OPTIONS"].get("pool") and not self.in_transaction():
            self._connection.close()

    @contextmanager
    def observed(self, observer: Observer) -> Iterator[None]:
        connection = self._connection

        def on_own(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            text = query_text(sql, connection)
            refuse_end_of_transaction(text)
            if not connection.in_atomic_block:
                observer.on_stray_write(text, _WHERE, _CURE)
            elif self._write is None and find_write(text):
                self._write = text
            try:
                self._isolate()
                return execute(sql, *rest)
            except Error as error:
                observer.on_error(error)
                raise

        def on_other(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            other = rest[-1]["connection"]
            observer.on_stray_write(
                query_text(sql, other),
                f"on the database {other.alias!r}",
                f"Make it on the database {self._using!r}, or change the option using.",
            )
            return execute(sql, *rest)

        with ExitStack() as stack:
            for each in connections.all():
                stack.enter_context(
                    each.execute_wrapper(on_own if each is connection else on_other)
                )
            stack.enter_context(self._checking_commits(observer))
            stack.enter_context(self._watching_connects(observer))
            yield

    @contextmanager
    def _watching_connects(self, observer: Observer) -> Iterator[None]:
        """After a step, a pool may have no connection to give, and no execute wrapper hears it."""
        connection = self._connection
        real_connect = connection.connect

        def connect() -> None:
            try:
                real_connect()
            except Exception as error:
                observer.on_error(error)
                raise

        connection.connect = connect
        try:
            yield
        finally:
            del connection.connect

    @contextmanager
    def _checking_commits(self, observer: Observer) -> Iterator[None]:
        """Django has no hook before a commit, and on_commit would be too late to refuse one."""
        connection = self._connection
        real_commit, real_rollback = connection.commit, connection.rollback

        def rollback() -> None:
            self._write, self._is_covered = None, False
            real_rollback()

        def commit() -> None:
            try:
                if self._write and not self._is_covered:
                    observer.on_stray_write(self._write, _WHERE, _CURE)
                real_commit()
            except Exception as error:
                observer.on_error(error)
                rollback()
                raise
            self._write, self._is_covered = None, False

        connection.commit, connection.rollback = commit, rollback
        try:
            yield
        finally:
            del connection.commit, connection.rollback

    def _isolate(self) -> None:
        connection = self._connection
        if self._isolation and connection.in_atomic_block:
            driver = connection.connection
            if driver.info.transaction_status == _IDLE:
                with connection.wrap_database_errors, driver.cursor() as cursor:
                    cursor.execute(self._isolation)


def respond(
    using: str,
    options: Options,
    strays: Strays,
    make_guard: Callable[[ViewTransaction, Options], Guard],
    call_view: Callable[[], object],
    render: Callable[[Any], HttpResponseBase],
) -> HttpResponseBase:
    """Have the ordinary guard claim the key, commit that, and run the view under the lease."""

    async def rendered(result: object) -> Answer:
        return to_answer(render(result))

    db, patience = ViewDatabase(using, options), Patience(options.wait)
    run_now(db.require_no_transaction())
    options = replace(options, wait=patience.wait)
    while True:
        transaction = ViewTransaction(using, options)
        guard = make_guard(transaction, options)
        with ExitStack() as stack:
            stack.callback(guard.report)
            stack.callback(transaction.end)
            try:
                if replay := guard.begin():
                    return to_response(replay)
            except Problem:
                transaction.end()
                if guard.outcome != "in_progress" or not run_now(patience.pause(db)):
                    raise
                stack.pop_all()
                continue
            route = LeasedRoute.after(guard, db, rendered, strays)
            transaction.commit(route.first_checkpoint())
            transaction.end()
            return _run(route, guard, lambda: render(call_view()))


def _run(route: LeasedRoute, guard: Guard, call_view: Callable[[], Any]) -> HttpResponseBase:
    response = answer = None
    try:
        run_now(route.db.let_go())
        route.start(renew=True)
        try:
            with lend(route):
                response = call_view()
                answer = to_answer(response)
        except (Exception, TryAgain) as error:
            sent = run_now(route.fail(error))
        else:
            sent = run_now(route.settle(answer))
    finally:
        guard.outcome = route.outcome
        run_now(route.close())
    return response if sent == answer else to_response(sent)
