"""The kinds of session, and the connections that one holds."""

import logging
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import sqlalchemy
from sqlalchemy import Connection, Engine, table, update
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from ..._http.options import Options
from ..._sql.errors import TransactionError
from .connection import isolate, require_transactions

if TYPE_CHECKING:
    # This module needs greenlet, which a synchronous application may lack.
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

logger = logging.getLogger("idempotency_pg")

AnySession: TypeAlias = "Session | scoped_session[Any] | AsyncSession | async_scoped_session[Any]"

# A session that sends reads to a replica must take the key where it would write.
_A_WRITE = update(table("keys"))


def sync_session_of(session: AnySession) -> Session:
    """Return the plain Session behind any kind. A scoped session gives the caller's own."""
    found: Any = session
    if hasattr(found, "registry"):
        found = found()
    found = getattr(found, "sync_session", found)
    if not isinstance(found, Session):
        raise TypeError(f"This needs a SQLAlchemy session or a scoped session, not {session!r}.")
    return found


def bind_for_key(session: Session) -> Engine | Connection:
    try:
        return session.get_bind(clause=_A_WRITE)
    except UnboundExecutionError as error:
        raise TransactionError(
            "The session has no default engine for the key. Make it with Session(engine)."
        ) from error


def join(session: Session) -> Connection:
    """Return the connection for the key, in the session's transaction, which it may begin."""
    bind = bind_for_key(session)
    if not session.in_transaction():
        session.begin()
    if isinstance(bind, Connection) and session.join_transaction_mode != "control_fully":
        _join_in_savepoint(session, bind)
    connection = session.connection({"bind": bind})
    require_transactions(connection)
    return connection


def isolate_early(session: Session, connection: Connection, options: Options) -> None:
    """Authentication queries before the guard runs, and the level cannot be set after that.

    Any session of the request may turn out to be the view's. A replica is left as it is.
    """
    if options.isolation:
        with suppress(TransactionError):
            if bind_for_key(session) in (connection, connection.engine):
                isolate(connection, options)


def _join_in_savepoint(session: Session, connection: Connection) -> None:
    """Tests bind a session to a transaction of their own, which a replay must not roll back."""
    session.join_transaction_mode = "create_savepoint"
    root = session.get_transaction()
    # A session that joined earlier has no savepoint. Its commit sends nothing, and lets it rejoin.
    if root and not connections_of(root).get(connection, True):
        expires, session.expire_on_commit = session.expire_on_commit, False
        session.commit()
        session.expire_on_commit = expires


def connections_of(transaction: SessionTransaction) -> dict[Connection, bool]:
    """Each connection that a transaction has taken, and whether its commit would be sent there."""
    return {connection: commits for connection, _, commits, _ in transaction._connections.values()}


def commit_hooks(session: Session, connection: Connection) -> list[object]:
    return [*session.dispatch.before_commit, *connection.dispatch.commit]


def flush_before_commit(session: Session) -> None:
    """Flush where the application would have committed. Its hooks run only at the real commit."""
    for hook in session.dispatch.before_commit:
        if session.new or session.deleted or session.dirty:
            _warn_of_hook(getattr(hook, "__qualname__", type(hook).__qualname__))
    session.flush()


@cache
def _warn_of_hook(name: str) -> None:
    logger.warning(
        "The before_commit hook %s runs after the guard has flushed the session. If it reads"
        " session.new, dirty or deleted, it misses those rows. Read them in before_flush.",
        name,
    )


def _check_private_members() -> None:
    """The members used above have no public form, so a change in them is caught at start-up."""
    try:
        with Session() as session:
            connections_of(session.begin())
            list(session.dispatch.before_commit)
            _ = cast(Connection, Connection).dispatch.commit
    except AttributeError as error:
        raise ImportError(
            f"This idempotency-pg does not work with SQLAlchemy {sqlalchemy.__version__}."
        ) from error


_check_private_members()
