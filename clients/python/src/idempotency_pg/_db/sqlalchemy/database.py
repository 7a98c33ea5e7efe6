"""A session, whose transaction belongs to a key while the application's code runs.

The guard joins the session that the application made, so that the code before a view and the view
itself share one transaction. While the session is held, its commit only sets a savepoint, called
the mark, and its rollback and close go back to that. Under a lease the session goes through several
transactions, each of which commits with a step, a checkpoint or the finish.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from ..._context import context, within
from ..._options import Isolation
from ..._sql.calls import Call, Row
from ..._sql.errors import TransactionError
from ..database import Database, Purpose
from ..link import Link
from . import sessions
from .engine import EngineServer
from .link import is_connected, link_of, on_commit
from .sessions import connections_of, flush_before_commit, join, release_quietly
from .settings import require_settings, settings_of

_UNDONE = (
    "The guarded work has been undone by a database error, or by a rollback past the session's last"
    " commit(). To go on after an error, call session.rollback(), or put the statement in"
    " session.begin_nested()."
)


class SessionDatabase(EngineServer, Database):
    lets_commit = False

    def __init__(self, session: Any, isolation: Isolation | None = None) -> None:
        self.session, self._isolation = sessions.sync_session_of(session), isolation
        self._bind = sessions.bind_for_key(self.session)
        super().__init__(self._bind.engine)
        self.is_async = sessions.is_async(session)  # Inside run_sync(), it is not.
        self.is_enclosed = self._is_in_outer_transaction()
        self._purpose: Purpose | None = None
        self._connection: Connection | None = None
        self._settings: set[str] = set()
        self._replaced: dict[str, object] | None = None
        self._is_finished: Callable[[], bool] | None = None
        self._allows_other_binds = self._has_committed_finish = False
        self._is_mark_behind = self._commits_session = False
        self._open_blocks = 0
        # Each of these is a transaction of the session's, which may have ended since.
        self._root: SessionTransaction | None = None
        self._savepoint: SessionTransaction | None = None
        self._mark: SessionTransaction | None = None
        self._begun_here: SessionTransaction | None = None
        self._promised: SessionTransaction | None = None
        self._recorded: SessionTransaction | None = None

    # The key's transaction.

    async def begin(self, purpose: Purpose) -> None:
        await self.run(self._begin, purpose)

    async def commit(self, last_call: Call | None = None) -> None:
        await self.run(self._commit, last_call)

    async def end(self) -> None:
        if self._root:
            await self.run(self._end)

    def afresh(self) -> Database:
        # The first session takes no more statements if it came from sessionmaker.begin().
        db = SessionDatabase(Session(self._bind), self._isolation)
        db.is_async = self.is_async
        return db

    async def disconnect(self) -> None:
        for connection in filter(self._is_for_key, self._connections()):
            await self.run(connection.invalidate)

    def _begin(self, purpose: Purpose) -> None:
        session, holder = self.session, _holder_of(self.session)
        if purpose != "job" and holder not in (None, self):
            raise TransactionError(
                "The session is already in another key's transaction. Each request needs a session"
                " of its own, and one guarded view cannot call another."
            )
        if purpose == "lease":
            self._require_implicit()
        self._purpose, self._commits_session = purpose, (holder or self)._is_implicit()
        is_nested = purpose == "job" and (holder is not None or session.in_transaction())
        (holder or self)._begin_root()
        # If what follows fails, `end` must roll back only a transaction that is the key's own.
        self._root = None if is_nested else session.get_transaction()
        self._connection = connection = join(session)
        self._savepoint = self._begin_savepoint() if is_nested else None
        self._root = session.get_transaction()
        if purpose == "lease":
            self._settings |= settings_of(connection)
        if self._isolation and not sessions.isolate(connection, self._isolation):
            link_of(connection).require_isolation(
                self._isolation, "Set the level on the engine instead."
            )

    def _commit(self, last_call: Call | None) -> None:
        has_asked = self.owes_commit()
        self._prepare_record()
        self._release_mark()
        if last_call:
            self._link().fetch(last_call, commit=self._has_only_commit_left())
        if self._savepoint is None:
            self._commit_for_real(keeps_objects=self._purpose == "lease")
        else:
            release_quietly(self._savepoint)
            self._root = None
            if self._commits_session or has_asked:
                self.session.commit()
        self._root = None

    def _end(self) -> None:
        savepoint, self._root, self._promised = self._savepoint, None, None
        if savepoint is None:
            self._roll_back_for_real()
        elif savepoint in self._savepoints():
            savepoint.rollback()

    async def commit_surroundings(self) -> None:
        if self._savepoint and self._commits_session:
            await self.run(self.session.commit)

    # Calls.

    async def fetch(self, call: Call) -> Row:
        return await self.run(lambda: self._link().fetch(call))

    async def record(self, call: Call) -> None:
        await self.run(self._prepare_record)
        await self.fetch(call)
        self._recorded = self.session.get_nested_transaction() or self.session.get_transaction()

    async def fetch_apart(self, call: Call) -> Row:
        return await (self.read(call) if self.is_enclosed else super().fetch_apart(call))

    def _link(self) -> Link:
        self._begin_root()
        return link_of(join(self.session))

    def _prepare_record(self) -> None:
        if self._is_undone() or not self.session.is_active:
            raise TransactionError(_UNDONE)
        flush_before_commit(self.session)
        for connection in () if self._allows_other_binds else self._connections():
            # The session commits its binds in turn, so one could fail after the key's commit.
            if not self._is_for_key(connection) and link_of(connection).has_written():
                raise TransactionError(
                    "The session wrote through one of its other binds, which cannot commit together"
                    " with the key. Use a session whose default engine has the work, or guard the"
                    " request with the middleware."
                )

    def _has_only_commit_left(self) -> bool:
        """Whether session.commit() is sure to send a COMMIT, and nothing before it."""
        session, connection = self.session, self._connection
        return (
            connection is not None
            and isinstance(self._bind, Engine)
            and not (session.twophase or session.in_nested_transaction() or self.needs_flush())
            and not (context().spender or connection.in_nested_transaction())
            and [*session.dispatch.before_commit, *connection.dispatch.commit] == [on_commit]
        )

    # While the application's code runs.

    def hold(self, is_finished: Callable[[], bool] | None, allows_other_binds: bool) -> None:
        self._is_finished, self._allows_other_binds = is_finished, allows_other_binds
        self._has_committed_finish = False
        # SQLAlchemy's events can forbid a commit, but not turn it into a savepoint.
        members, held = vars(self.session), self._held_methods()
        self._replaced = {name: members[name] for name in held if name in members}
        members.update(held)
        if getattr(self.session.get_bind, "func", None) is not _get_bind_unless_late:
            members["get_bind"] = partial(
                _get_bind_unless_late, self.session, self.session.get_bind
            )

    def unhold(self) -> None:
        if self._replaced is not None:
            for name in self._held_methods():
                delattr(self.session, name)
            vars(self.session).update(self._replaced)
            self._replaced = None

    def link(self) -> Link | None:
        connection = self._connection
        is_intact = connection and is_connected(connection) and self._root
        return link_of(connection) if connection and is_intact and not self._is_undone() else None

    def owns(self, link: Link) -> bool:
        own = filter(self._is_for_key, self._connections())
        return any(connection.connection is link.source for connection in own)

    def _held_methods(self) -> dict[str, Callable[..., object]]:
        return {
            "begin": self._held_begin,
            "commit": self._held_commit,
            "rollback": self._held_rollback,
            "close": self._held_close,
        }

    def _held_begin(self, nested: bool = False) -> object:
        self._begin_root()
        if nested or not self._is_at_mark():
            return self._begin_savepoint()
        self._set_mark()
        return _Block(self)

    def _held_commit(self) -> None:
        session = self.session
        # Once the finish has rolled back, the writes of a second try must wait for a second finish.
        if self._is_finished and self._is_finished() and self._finish_stands():
            self._commit_for_real(keeps_objects=False)
            self._has_committed_finish = True
            return
        if self._is_undone():
            raise TransactionError(_UNDONE)
        flush_before_commit(session)
        self._promised = session.get_transaction()
        if self._promised:
            self._set_mark()
        if session.expire_on_commit and not self._is_finished:
            session.expire_all()

    def _held_rollback(self) -> None:
        if self._mark and self._can_go_back():
            self._mark.rollback()
            self.session.expire_all()
            self._set_mark()
        else:
            type(self.session).rollback(self.session)

    def _held_close(self) -> None:
        if self._can_go_back():
            # Unlike a rollback, this leaves the objects that the application has as they are.
            self.session.expunge_all()
            while self._mark in (savepoints := list(self._savepoints())):
                savepoints[0].close()
            self._set_mark()
        else:
            type(self.session).close(self.session)

    # The mark.

    async def mark(self) -> None:
        await self.run(self._set_mark)

    async def flush(self) -> None:
        if self.needs_flush() and not await self.has_failed():
            await self.run(flush_before_commit, self.session)

    def needs_flush(self) -> bool:
        session = self.session
        return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))

    def owes_commit(self) -> bool:
        return self._promised is not None and not self._is_undone()

    async def has_failed(self) -> bool:
        return await self.run(self._has_failed)

    async def keep_for_decline(self) -> bool:
        if not self._promised:
            return False
        if self._can_go_back():
            await self.run(self._held_rollback)
        if await self.has_failed():
            raise TransactionError(_UNDONE)
        return True

    def _set_mark(self) -> None:
        # The mark cannot move past a savepoint of the application's that is still open.
        self._is_mark_behind = not self._is_at_mark()
        if not self._is_mark_behind:
            self._release_mark()
            self._mark = self._begin_savepoint()

    def _release_mark(self) -> None:
        mark, self._mark = self._mark, None
        if mark and mark in self._savepoints():
            release_quietly(mark)
            if self._recorded is mark:
                self._recorded = mark.parent

    def _is_at_mark(self) -> bool:
        return self.session.get_nested_transaction() in (None, self._mark, self._savepoint)

    def _can_go_back(self) -> bool:
        return self._mark in list(self._savepoints()) and not self._is_mark_behind

    def _has_failed(self) -> bool:
        root = self.session.get_transaction()
        if self._is_undone() or not self.session.is_active:
            return True
        # In the key's transaction, an error that went unseen makes the mark's release fail.
        ask = self._purpose == "lease" or self._mark is None
        return any(
            not is_connected(each) or (self._is_for_key(each) and link_of(each).has_failed(ask))
            for each in (connections_of(root) if root else ())
        )

    def _is_undone(self) -> bool:
        root = self.session.get_transaction()
        return self._promised not in (None, root) or self._root not in (None, root)

    # Under a lease.

    def in_transaction(self) -> bool:
        return self.session.in_transaction() or self._is_in_outer_transaction()

    async def require_no_transaction(self) -> None:
        session = self.session
        if _holder_of(session) not in (None, self):
            raise TransactionError(
                "leased() cannot run inside a guarded view or block, because the lease must be"
                " committed before the outside call. For a view, give @idempotent the option lease."
            )
        self._require_implicit()
        if self._is_undone() or not session.is_active:
            raise TransactionError(_UNDONE)
        is_enclosed = self._is_in_outer_transaction()
        if is_enclosed and session.join_transaction_mode != "create_savepoint":
            raise TransactionError(
                "The session's connection is in a transaction, so a lease would not be committed."
                ' In a test, pass join_transaction_mode="create_savepoint".'
            )
        links = [] if is_enclosed else [link_of(each) for each in self._connections()]
        if self.needs_flush() or any([await self.run(link.has_written) for link in links]):
            raise TransactionError(
                "The session has uncommitted writes, which would stay open during the outside call."
                " Commit them before leased(). Under a lease, put them in a step's writes, or"
                " after the last step."
            )

    def require_committable(self) -> None:
        if self._open_blocks or not self._is_at_mark():
            raise TransactionError(
                "lease.save() cannot commit inside session.begin() or begin_nested(). Call it"
                " outside the block. It commits the session's writes with the checkpoint."
            )

    async def require_same_settings(self) -> None:
        if self._settings:
            self._begin_root()
            require_settings(await self.run(join, self.session), self._settings)
            await self.let_go()

    async def may_have_lost_finish(self) -> bool:
        return not (self._finish_stands() or await self.has_failed())

    async def let_go(self) -> None:
        # A lease begins only where no block of the application's has the transaction.
        if self.session.in_transaction():
            await self.run(self._commit_for_real, True)

    async def discard(self) -> None:
        self._promised = None
        if self.session.in_transaction():
            await self.run(self._roll_back_for_real)

    def _require_implicit(self) -> None:
        if not self._is_implicit():
            raise TransactionError(
                "A lease cannot run inside session.begin() or sessionmaker.begin(), because it must"
                " be committed before the outside call. Use a session with no such block around it."
            )

    def _finish_stands(self) -> bool:
        return self._has_committed_finish or bool(self._recorded and self._recorded.is_active)

    # The session itself.

    def _begin_root(self) -> None:
        if not self.session.in_transaction():
            self._begun_here = type(self.session).begin(self.session)

    def _begin_savepoint(self) -> SessionTransaction:
        return type(self.session).begin(self.session, nested=True)

    def _commit_for_real(self, keeps_objects: bool) -> None:
        session = self.session
        self._release_mark()
        self._promised = None
        with sessions.keeping_objects(session, keeps_objects), within(watch=None):
            type(session).commit(session)

    def _roll_back_for_real(self) -> None:
        try:
            type(self.session).rollback(self.session)
        except Exception as error:
            # SQLAlchemy has discarded a broken connection, and the server rolls back by itself.
            if not getattr(error, "connection_invalidated", False):
                raise

    def _savepoints(self) -> Iterator[SessionTransaction]:
        transaction = self.session.get_nested_transaction()
        while transaction and transaction.parent:
            yield transaction
            transaction = transaction.parent

    def _connections(self) -> list[Connection]:
        root = self.session.get_transaction()
        return list(filter(is_connected, connections_of(root))) if root else []

    def _is_for_key(self, connection: Connection) -> bool:
        return self._bind in (connection, connection.engine)

    def _is_implicit(self) -> bool:
        """Whether no block of the application's will end the session's transaction."""
        root = self.session.get_transaction()
        if root is None:
            return True
        is_ours = root is self._begun_here or root.origin is SessionTransactionOrigin.AUTOBEGIN
        return is_ours and self._is_at_mark() and not self._open_blocks

    def _is_in_outer_transaction(self) -> bool:
        root, bind = self.session.get_transaction(), self._bind
        if not (isinstance(bind, Connection) and bind.in_transaction()):
            return False
        commits = connections_of(root).get(bind, False) if root else False
        return bind.in_nested_transaction() or not commits


class _Block:
    """What session.begin() returns. A savepoint would run the hooks of a commit too early."""

    def __init__(self, db: SessionDatabase) -> None:
        self._db, self.session, self.is_active = db, db.session, True
        db._open_blocks += 1

    def commit(self) -> None:
        self._close()
        self.session.commit()

    def rollback(self) -> None:
        self._close()
        self.session.rollback()

    def __enter__(self) -> "_Block":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self.is_active:
            try:
                self.rollback() if kind else self.commit()
            except BaseException:
                self.session.rollback()
                raise

    def _close(self) -> None:
        self._db._open_blocks -= self.is_active
        self.is_active = False


def _holder_of(session: Session) -> SessionDatabase | None:
    owner = getattr(vars(session).get("commit"), "__self__", None)
    return owner if isinstance(owner, SessionDatabase) else None


@event.listens_for(Session, "after_commit")
def _after_savepoint(session: Session) -> None:
    db, savepoint = _holder_of(session), session.get_nested_transaction()
    if db and savepoint and db._recorded is savepoint:
        db._recorded = savepoint.parent


def _get_bind_unless_late(
    session: Session, get_bind: Callable[..., Engine | Connection], /, *args: Any, **kwargs: Any
) -> Engine | Connection:
    """A late query must not even take a connection, since nothing would give it back."""
    watch = context().watch
    is_over = watch and watch.has_started and not watch.is_active
    if is_over and getattr(watch.db, "session", None) is session:
        raise TransactionError("A query came after its guarded view or block had ended.")
    return get_bind(*args, **kwargs)
