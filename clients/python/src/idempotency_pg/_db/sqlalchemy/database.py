"""A session, as `once` and a lease need it.

Under a lease the session goes through several transactions. The application's commit only flushes
until the finish, so that each write commits with a step, a checkpoint or the finish.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin
from sqlalchemy.util import greenlet_spawn

from ..._sql import calls
from ..._sql.calls import Call, Row
from ..._sql.errors import TransactionError
from ..database import Database, Observer, Undo, refuse_end_of_transaction
from .connection import OWN, ConnectionLost, fetch, has_written, is_aborted
from .held import HeldSession, commit_checks
from .sessions import bind_for_key, connections_of, flush_before_commit, join

T = TypeVar("T")

_observed: ContextVar["SessionDatabase | None"] = ContextVar("idempotency_pg", default=None)
_is_committing = ContextVar("idempotency_pg commit", default=False)

_UNDONE = (
    "A database error, a rollback or a close() has undone the guarded work. To go on after an"
    " error, put the statement in session.begin_nested()."
)


class SessionDatabase(Database):
    def __init__(self, session: Session, is_async: bool) -> None:
        self.session, self.is_async = session, is_async
        self._bind = bind_for_key(session)
        self._held: HeldSession | None = None
        self.observer: Observer | None = None
        # Each of these is a transaction of the session's, which may have ended since.
        self._begun_here: SessionTransaction | None = None
        self._promised: SessionTransaction | None = None
        self._recorded: SessionTransaction | None = None
        self._has_committed_finish = False

    async def run(self, function: Callable[..., T], *args: object) -> T:
        return await greenlet_spawn(function, *args) if self.is_async else function(*args)

    async def fetch(self, call: Call) -> Row:
        return await self.run(self._fetch, call)

    async def record(self, call: Call) -> None:
        await self.run(self._record, call)

    async def renew(self, call: Call) -> None:
        def on_another_connection() -> None:
            with self._bind.engine.begin() as connection:
                fetch(connection, call)

        await self.run(on_another_connection)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        session = self.session
        # In a guarded view or block, the outer guard watches the session and commits.
        is_guarded = _is_guarded(session)
        commits = is_guarded or self._is_implicit()
        was_open = is_guarded or session.in_transaction()
        held = self._held = None if is_guarded else await self.run(HeldSession, session)
        block = await self.run(session.begin_nested) if was_open else session.get_transaction()
        assert block
        try:
            if held:
                with held.holding():
                    yield
            else:
                yield
            if was_open:
                await self.run(block.commit)
            if commits or (held and held.asked_to_commit):
                await self.run(session.commit)
        except BaseException as error:
            if not was_open:
                await self.run(self._rollback)
            elif session.get_nested_transaction() is block:
                await self.run(block.rollback)
                if commits and isinstance(error, Undo):
                    await self.run(session.commit)
            raise

    @asynccontextmanager
    async def own_transaction(self) -> AsyncIterator[None]:
        await self.require_no_transaction()
        try:
            await self.run(self.join)
            root = self.session.get_transaction()
            yield
            if self.session.get_transaction() is not root:
                raise TransactionError(_UNDONE)
            await self.let_go()
        except BaseException:
            await self.discard()
            raise

    async def require_no_transaction(self) -> None:
        await self.run(self._require_no_transaction)

    def require_implicit(self) -> None:
        if not self._is_implicit():
            raise TransactionError(
                "A lease cannot run inside session.begin() or sessionmaker.begin(), because it must"
                " be committed before the outside call. Use a session with no such block around it."
            )

    def require_committable(self) -> None:
        if self.session.in_nested_transaction():
            raise TransactionError(
                "lease.save() cannot commit inside session.begin() or begin_nested(). Call it"
                " outside the block. It commits the session's writes with the checkpoint."
            )

    def in_transaction(self) -> bool:
        return self.session.in_transaction() or self._is_in_outer_transaction()

    async def has_failed(self) -> bool:
        return await self.run(self._has_failed)

    async def may_have_lost_finish(self) -> bool:
        return not (self._finish_stands() or await self.has_failed())

    async def let_go(self) -> None:
        # A lease begins only where no block of the application's has the transaction.
        if self.session.in_transaction():
            await self.run(self._commit)

    async def discard(self) -> None:
        self._promised = None
        if self.session.in_transaction():
            await self.run(self._rollback)

    @contextmanager
    def observed(self, observer: Observer) -> Iterator[None]:
        members, outer = vars(self.session), _observed.get()
        replaced = {name: members[name] for name in ("commit", "begin") if name in members}
        members.update(commit=self._commit_if_finished, begin=self._begin_savepoint)
        outer_observer, self.observer = self.observer, observer
        if outer_observer is None:
            self._has_committed_finish = False
        _observed.set(self)
        try:
            yield
        finally:
            _observed.set(outer)
            self.observer = outer_observer
            del members["commit"], members["begin"]
            members.update(replaced)

    @contextmanager
    def keeping_objects(self) -> Iterator[None]:
        """An outside call that read an expired object would take a connection and keep it."""
        session = self.session
        expires, session.expire_on_commit = session.expire_on_commit, False
        try:
            yield
        finally:
            session.expire_on_commit = expires

    def needs_flush(self) -> bool:
        session = self.session
        return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))

    def owes_commit(self) -> bool:
        """Whether the application has committed, as far as it knows, what is still open."""
        return self._promised is not None and not self._is_undone()

    def has_key_on(self, connection: Connection | None) -> bool:
        root = self.session.get_transaction()
        if root is None or connection is None or connection not in connections_of(root):
            return False
        return self._bind in (connection, connection.engine)

    def _begin(self) -> None:
        if not self.session.in_transaction():
            self._begun_here = type(self.session).begin(self.session)

    def join(self) -> Connection:
        self._begin()
        return join(self.session)

    def _fetch(self, call: Call) -> Row:
        connection = self.join()
        with calls.job_errors():
            return fetch(connection, call)

    def _record(self, call: Call) -> None:
        if self._held:
            self._held.watch.require_not_ended()
        if self._is_undone() or (self._held and self._held.has_failed()):
            raise TransactionError(_UNDONE)
        self._promised = None
        flush_before_commit(self.session)
        self._fetch(call)
        self._refuse_other_binds()
        self._recorded = self.session.get_nested_transaction() or self.session.get_transaction()

    def _refuse_other_binds(self) -> None:
        root = self.session.get_transaction()
        for connection in connections_of(root) if root else ():
            if not self.has_key_on(connection) and has_written(connection):
                raise TransactionError(
                    "The session wrote through one of its other binds, which cannot commit together"
                    " with the key. Use a session whose default engine has the work."
                )

    def _require_no_transaction(self) -> None:
        session = self.session
        if self.observer is None and _is_guarded(session):
            raise TransactionError(
                "leased() cannot run inside a guarded view or block, because the lease must be"
                " committed before the outside call. For a view, give @idempotent the option lease."
            )
        self.require_implicit()
        if self._is_undone():
            raise TransactionError(_UNDONE)
        if self._is_in_outer_transaction() and session.join_transaction_mode != "create_savepoint":
            raise TransactionError(
                "The session's connection is in a transaction, so a lease would not be committed."
                ' In a test, pass join_transaction_mode="create_savepoint".'
            )
        if self.needs_flush() or self._has_written():
            raise TransactionError(
                "The session has uncommitted writes, which would stay open during the outside call."
                " Commit them before leased(). Under a lease, put them in a step's writes, or"
                " after the last step."
            )

    def _has_written(self) -> bool:
        root = self.session.get_transaction()
        if root is None or self._is_in_outer_transaction():
            return False
        return any(has_written(connection) for connection in connections_of(root))

    def _has_failed(self) -> bool:
        if self._is_undone():
            return True
        root = self.session.get_transaction()
        return root is not None and any(is_aborted(each, True) for each in connections_of(root))

    def _is_undone(self) -> bool:
        session = self.session
        return not session.is_active or self._promised not in (None, session.get_transaction())

    def _is_implicit(self) -> bool:
        """Whether no block of the application's will end the session's transaction."""
        root = self.session.get_transaction()
        if root is None:
            return True
        is_ours = root is self._begun_here or root.origin is SessionTransactionOrigin.AUTOBEGIN
        return is_ours and not self.session.in_nested_transaction()

    def _is_in_outer_transaction(self) -> bool:
        root, bind = self.session.get_transaction(), self._bind
        if not (isinstance(bind, Connection) and bind.in_transaction()):
            return False
        commits = connections_of(root).get(bind, False) if root else False
        return bind.in_nested_transaction() or not commits

    def _commit(self) -> None:
        self._promised = None
        with self.keeping_objects():
            self._really_commit()

    def _really_commit(self) -> None:
        token = _is_committing.set(True)
        try:
            type(self.session).commit(self.session)
        finally:
            _is_committing.reset(token)

    def _rollback(self) -> None:
        try:
            self.session.rollback()
        except Exception as error:
            # SQLAlchemy has discarded a broken connection, and the server rolls back by itself.
            if not getattr(error, "connection_invalidated", False):
                raise

    def _commit_if_finished(self) -> None:
        session, observer = self.session, self.observer
        # Once the finish has rolled back, the writes of a second try must wait for a second finish.
        if observer and observer.is_finished and self._finish_stands():
            self._really_commit()
            self._has_committed_finish = True
            return
        if self._is_undone():
            raise TransactionError(_UNDONE)
        flush_before_commit(session)
        self._promised = session.get_transaction()

    def _finish_stands(self) -> bool:
        return self._has_committed_finish or bool(self._recorded and self._recorded.is_active)

    def _begin_savepoint(self, nested: bool = False) -> SessionTransaction:
        self._begin()
        savepoint = type(self.session).begin(self.session, nested=True)
        self._promised = self._promised or (None if nested else self.session.get_transaction())
        return savepoint


def _is_guarded(session: Session) -> bool:
    owner = getattr(vars(session).get("commit"), "__self__", None)
    return isinstance(owner, HeldSession | SessionDatabase)


# As in `hooks`, these are added once for all engines.
@event.listens_for(Engine, "do_execute")
@event.listens_for(Engine, "do_executemany")
@event.listens_for(Engine, "do_execute_no_params")
def _before_statement(_cursor: object, sql: str, *rest: DefaultExecutionContext) -> None:
    db = _observed.get()
    if not (db and db.observer and rest[-1]) or OWN in rest[-1].execution_options:
        return
    if db.has_key_on(rest[-1].root_connection):
        refuse_end_of_transaction(sql)
    else:
        db.observer.on_stray_write(
            sql, "on another session or connection", "Pass the view's session to that code."
        )


@event.listens_for(Engine, "handle_error")
def _after_error(context: ExceptionContext) -> None:
    db = _observed.get()
    if db and db.observer and context.engine is db._bind.engine:
        error = context.original_exception
        db.observer.on_error(ConnectionLost(str(error)) if context.is_disconnect else error)


@event.listens_for(Session, "after_commit")
def _after_commit(session: Session) -> None:
    db, savepoint = _observed.get(), session.get_nested_transaction()
    if db and savepoint and db._recorded is savepoint:
        db._recorded = savepoint.parent


def _before_commit(connection: Connection) -> None:
    db = _observed.get()
    if db and db.observer and not _is_committing.get() and db.has_key_on(connection):
        # SQLAlchemy takes a transaction whose commit has raised to be over.
        connection.connection.rollback()
        refuse_end_of_transaction("COMMIT")


commit_checks.append(_before_commit)
