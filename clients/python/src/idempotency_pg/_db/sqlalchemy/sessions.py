"""The kinds of session, and the connections that one holds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, event, table, update
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction

from ..._context import context
from ..._log import warn_once
from ..._options import Isolation
from ..._sql.errors import TransactionError, Unavailable, is_standby
from .link import is_postgres, link_of, require_postgres

# A session that sends reads to a replica must take the key where it would write.
_A_WRITE = update(table("keys"))


def sync_session_of(session: Any) -> Session:
    """Return the plain Session behind any kind. A scoped session gives the caller's own."""
    found = session() if hasattr(session, "registry") else session
    found = getattr(found, "sync_session", found)
    if not isinstance(found, Session):
        raise TypeError(f"This needs a SQLAlchemy session or a scoped session, not {session!r}.")
    return found


def is_async(session: object) -> bool:
    # A scoped session must not be asked for its session yet: Flask's has none outside a request.
    return any(kind.__module__.startswith("sqlalchemy.ext.asyncio") for kind in type(session).mro())


def bind_for_key(session: Session) -> Engine | Connection:
    try:
        return session.get_bind(clause=_A_WRITE)
    except UnboundExecutionError as error:
        raise TransactionError(
            "The session has no default engine for the key. Make it with Session(engine)."
        ) from error


def join(session: Session) -> Connection:
    """Return the connection for the key, in the session's transaction, which must be open."""
    bind = bind_for_key(session)
    require_postgres(bind.dialect)
    if isinstance(bind, Connection) and session.join_transaction_mode != "control_fully":
        _join_in_savepoint(session, bind)
    connection = session.connection({"bind": bind})
    if link_of(connection).is_autocommit():
        raise TransactionError(
            "The session's engine is in AUTOCOMMIT mode, so the work cannot commit together with"
            ' its key. Bind the session to engine.execution_options(isolation_level="READ'
            ' COMMITTED").'
        )
    return connection


def isolate(connection: Connection, level: Isolation) -> bool:
    """Give a transaction a level. Return false if it is too late for that."""
    try:
        return link_of(connection).isolate(level)
    except Exception as error:
        if not is_standby(error):
            raise
        connection.invalidate()
        raise Unavailable("The database is a standby.") from error


def isolate_early(session: Session, connection: Connection, level: Isolation | None) -> None:
    """Authentication queries before the guard runs, and the level cannot be set after that.

    Any session of the request may turn out to be the view's. A replica is left as it is.
    """
    if level and is_postgres(connection.dialect):
        with suppress(TransactionError):
            if bind_for_key(session) in (connection, connection.engine):
                isolate(connection, level)


# It comes first, because the level cannot be set after a query of the application's own hook.
@event.listens_for(Session, "after_begin", insert=True)
def _after_begin(session: Session, begun: SessionTransaction, connection: Connection) -> None:
    if begun.parent is None and (exchange := context().exchange):
        isolate_early(session, connection, exchange.options["isolation"])


def _join_in_savepoint(session: Session, connection: Connection) -> None:
    """Tests bind a session to a transaction of their own, which a replay must not roll back."""
    session.join_transaction_mode = "create_savepoint"
    root = session.get_transaction()
    # A session that joined earlier has no savepoint. Its commit sends nothing, and lets it rejoin.
    if root and not connections_of(root).get(connection, True):
        with keeping_objects(session):
            session.commit()
        session.begin()


@contextmanager
def keeping_objects(session: Session, keeps: bool = True) -> Iterator[None]:
    """An outside call that read an expired object would take a connection and keep it."""
    expires = session.expire_on_commit
    session.expire_on_commit = expires and not keeps
    try:
        yield
    finally:
        session.expire_on_commit = expires


class _Quiet:
    """A session's events, without those of a commit."""

    def __init__(self, events: object) -> None:
        self._events = events
        self.before_commit = self.after_commit = lambda session: None

    def __getattr__(self, name: str) -> object:
        return getattr(self._events, name)


def release_quietly(savepoint: SessionTransaction) -> None:
    """SQLAlchemy runs the hooks of a commit for a savepoint too, and cannot be told not to."""
    session: Any = savepoint.session
    events, session.dispatch = session.dispatch, _Quiet(session.dispatch)
    try:
        savepoint.commit()
    finally:
        session.dispatch = events


def connections_of(transaction: SessionTransaction) -> dict[Connection, bool]:
    """Each connection that a transaction has taken, and whether its commit would be sent there."""
    return {connection: commits for connection, _, commits, _ in transaction._connections.values()}


def flush_before_commit(session: Session) -> None:
    """Flush where the application would have committed. Its hooks run only at the real commit."""
    for hook in session.dispatch.before_commit:
        if session.new or session.deleted or session.dirty:
            name = getattr(hook, "__qualname__", type(hook).__qualname__)
            warn_once(
                f"The before_commit hook {name} runs after the guard has flushed the session. If it"
                " reads session.new, dirty or deleted, it misses those rows. Read them in"
                " before_flush."
            )
    session.flush()
