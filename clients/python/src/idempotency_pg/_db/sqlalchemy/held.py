"""A session whose transaction belongs to a key.

The guard joins the session that the application made, so that the code before a view and the view
itself share one transaction.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from ..._http.options import Options
from ..._sql.calls import Call, Row
from ..._sql.errors import TransactionError
from ..strays import Strays
from ..watch import Watch
from .connection import fetch_quickly, has_written, is_aborted, is_idle, require_isolation
from .sessions import bind_for_key, commit_hooks, connections_of, flush_before_commit, join


class Current:
    """Shared by all that a view or a job starts, including tasks and threads that outlive it."""

    def __init__(self, options: Options | None = None, strays: Strays | None = None) -> None:
        self.options, self.strays = options, strays
        self.held: HeldSession | None = None


# A job may run inside a view, so there can be several.
currents: ContextVar[tuple[Current, ...]] = ContextVar("idempotency_pg", default=())


@contextmanager
def as_current(current: Current) -> Iterator[None]:
    outer = currents.get()
    currents.set((*outer, current))
    try:
        yield
    finally:
        currents.set(outer)


def is_held(session: Session) -> bool:
    return isinstance(getattr(vars(session).get("commit"), "__self__", None), HeldSession)


class HeldSession:
    """Between `hold` and `release`, the session's commit only flushes.

    The application's code runs in `as_current`, with this object as `held`, and `commit` and
    `rollback` are called outside it. `holding` does all of that for a block.
    """

    def __init__(self, session: Session, options: Options | None = None) -> None:
        if is_held(session):
            raise TransactionError(
                "The session is already in another key's transaction. Each request needs a session"
                " of its own, and one guarded view cannot call another."
            )
        self.watch = Watch()
        self.session, self._options = session, options
        self.connection = self._join(session)
        root = session.get_transaction()
        assert root
        self.root = root
        self.is_open = True
        self.is_holding = self._was_released = False
        self.asked_to_commit = False
        """Whether the application has committed, as far as it knows."""
        self.begin_blocks: list[SessionTransaction] = []
        self._bind = bind_for_key(session)
        self._second: Session | None = None
        self._second_connection = self.connection
        self._replaced: dict[str, object] = {}
        self._has_key = True

    def fetch(self, call: Call, commit: bool = False) -> Row:
        if not self.is_open and self._second is None:
            # The first session takes no more statements if it came from sessionmaker.begin().
            self._second = Session(self._bind)
            self._second_connection = self._join(self._second)
        return fetch_quickly(self._second_connection, call, commit)

    def hold(self, has_key: bool = True) -> None:
        self.is_holding, self._has_key = True, has_key
        self.watch.check_status(not is_idle(self.connection))
        # SQLAlchemy's events can forbid a commit, but not turn it into a flush.
        members = vars(self.session)
        self._replaced = {name: members[name] for name in ("commit", "begin") if name in members}
        members.update(commit=self._commit_held, begin=self._begin_held)
        if getattr(self.session.get_bind, "func", None) is not _get_bind_unless_late:
            members["get_bind"] = partial(
                _get_bind_unless_late, self.session, self.session.get_bind
            )

    def release(self) -> None:
        if self.is_holding:
            members = vars(self.session)
            del members["commit"], members["begin"]
            members.update(self._replaced)
            self.is_holding, self._was_released = False, True

    @contextmanager
    def holding(self, has_key: bool = True) -> Iterator[None]:
        current = Current()
        current.held = self
        self.hold(has_key)
        try:
            with as_current(current):
                yield
        finally:
            self.release()

    def needs_flush(self) -> bool:
        session = self.session
        return bool(session.new or session.deleted or session.dirty)

    def flush(self) -> None:
        if self.needs_flush() and not self.has_failed() and not self.watch.ended:
            flush_before_commit(self.session)

    def is_undone(self) -> bool:
        """Whether the session has rolled back or closed the key's transaction."""
        return self.session.get_transaction() is not self.root or not self.session.is_active

    def has_failed(self) -> bool:
        if self.is_undone():
            return True
        self.watch.check_status(not is_idle(self.connection))
        # With a key, an error that went unseen makes the finish fail.
        suspect = self.watch.first_error is not None or not self._has_key
        return not self.watch.ended and is_aborted(self.connection, suspect)

    def commit(self, last_call: Call | None) -> None:
        if self.is_open:
            for connection in self.other_binds():
                if has_written(connection):
                    self.refuse_other_bind("wrote")
        if last_call:
            self.fetch(last_call, commit=self._has_only_commit_left())
        if self._second:
            self._second.commit()
        elif self.is_open:
            self.session.commit()
        self.is_open, self._second = False, None

    def rollback(self) -> None:
        self.release()
        is_open, second, self.is_open, self._second = self.is_open, self._second, False, None
        try:
            if second:
                second.close()
            elif is_open:
                self.session.rollback()
        except Exception as error:
            # SQLAlchemy has discarded a broken connection, and the server rolls back by itself.
            if not getattr(error, "connection_invalidated", False):
                raise

    def discard(self) -> None:
        self._second_connection.invalidate()

    def other_binds(self) -> list[Connection]:
        """The session commits these one after the other, so one can fail after the key's commit."""
        if self._options and self._options.other_connections == "allow":
            return []
        return [other for other in connections_of(self.root) if other is not self.connection]

    def refuse_other_bind(self, action: str) -> None:
        raise TransactionError(
            f"The session {action} through one of its other binds, which cannot commit together"
            " with the key. Use a session whose default engine is the one that has the work."
        )

    def refuse_if_late(self) -> None:
        if self._was_released and not self.is_holding:
            raise TransactionError("A query came after its guarded view or block had ended.")

    def _join(self, session: Session) -> Connection:
        connection = join(session)
        if self._options:
            require_isolation(connection, self._options)
        return connection

    def _has_only_commit_left(self) -> bool:
        """Whether session.commit() is sure to send a COMMIT, and nothing before it."""
        session = self.session
        return (
            self.is_open
            and isinstance(self._bind, Engine)
            and not (session.twophase or session.in_nested_transaction() or self.needs_flush())
            and commit_hooks(session, self.connection) == [refuse_commit]
            and not self.connection.in_nested_transaction()
        )

    def _commit_held(self) -> None:
        if self.session.get_transaction() is not self.root:
            raise TransactionError(
                "session.commit() was called after a rollback, which had undone all the guarded"
                " work. To go on after an error, put the statement in session.begin_nested()."
            ) from self.watch.first_error
        flush_before_commit(self.session)
        self.asked_to_commit = True
        if self.session.expire_on_commit:
            self.session.expire_all()

    def _begin_held(self, nested: bool = False) -> SessionTransaction:
        savepoint = type(self.session).begin(self.session, nested=True)
        if not nested:
            self.begin_blocks.append(savepoint)
        return savepoint


# A second listener would keep COMMIT from travelling with the finish.
commit_checks: list[Callable[[Connection], None]] = []


@event.listens_for(Engine, "commit")
def refuse_commit(connection: Connection) -> None:
    for check in commit_checks:
        check(connection)
    for current in currents.get():
        held = current.held
        if held and held.is_holding and connection is held.connection:
            # SQLAlchemy takes a transaction whose commit has raised to be over.
            connection.connection.rollback()
            held.watch.ended = True
            held.watch.require_not_ended()


def _get_bind_unless_late(
    session: Session, get_bind: Callable[..., Engine | Connection], /, *args: Any, **kwargs: Any
) -> Engine | Connection:
    """A late query must not even take a connection, since nothing would give it back."""
    for current in currents.get():
        if current.held and current.held.session is session:
            current.held.refuse_if_late()
    return get_bind(*args, **kwargs)
