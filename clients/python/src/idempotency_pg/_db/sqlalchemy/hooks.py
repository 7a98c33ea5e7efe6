"""SQLAlchemy's events, by which the guard sees what the application does.

They are added once for all engines and sessions, because adding them for each request is slow. They
act only in the context of a view or a job, and so not for the guard's commit, for a background task
or for a test that goes on using the session.
"""

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.orm import Session, SessionTransaction

from ..._sql.standby import is_standby
from ..._sql.statements import find_write
from .connection import OWN, ConnectionLost, execute, is_idle
from .held import HeldSession, currents
from .sessions import connections_of, isolate_early


@event.listens_for(Engine, "do_execute")
@event.listens_for(Engine, "do_executemany")
@event.listens_for(Engine, "do_execute_no_params")
def _before_statement(_cursor: object, sql: str, *rest: DefaultExecutionContext) -> None:
    # While a dialect sets up its first connection, it runs statements without a context.
    if not currents.get() or not rest[-1] or OWN in rest[-1].execution_options:
        return
    connection = rest[-1].root_connection
    for current in currents.get():
        held = current.held
        if held is None:
            continue
        if connection is held.connection:
            held.refuse_if_late()
            held.watch.before_statement(held.is_undone() or not is_idle(connection), sql)
        elif not held.is_holding:
            continue
        elif _follows_rollback(held, connection):
            held.watch.before_statement(True, sql)
        elif connection in held.other_binds():
            if write := find_write(sql):
                held.refuse_other_bind(f"ran {write}")
        elif current.strays:
            current.strays.before_statement(
                sql, "on another session or connection", "Pass the view's session to that code."
            )


def _follows_rollback(held: HeldSession, connection: Connection) -> bool:
    root = held.session.get_transaction()
    return root is not None and root is not held.root and connection in connections_of(root)


@event.listens_for(Engine, "handle_error")
def _after_error(context: ExceptionContext) -> None:
    error = context.original_exception
    for current in currents.get():
        held = current.held
        if held and context.connection is not held.connection:
            continue
        if current.options and is_standby(error) and not (held and held.is_undone()):
            context.is_disconnect = True  # SQLAlchemy then drops the pool's connections.
        if held:
            held.watch.on_error(error)
            if context.is_disconnect:
                held.watch.transient_error = ConnectionLost(str(error))


# It comes first, because the level cannot be set after a query of the application's own hook.
@event.listens_for(Session, "after_begin", insert=True)
def _after_begin(session: Session, begun: SessionTransaction, connection: Connection) -> None:
    if begun.parent is not None or connection.dialect.name != "postgresql":
        return
    for current in currents.get():
        held = current.held
        if held is None:
            if current.options:
                isolate_early(session, connection, current.options)
        elif held.is_holding and held.session is session and begun is not held.root:
            # After a rollback the view may read in order to decline, but the key is no longer held.
            execute(connection, "SET TRANSACTION READ ONLY")


@event.listens_for(Session, "after_commit")
def _after_commit(session: Session) -> None:
    for current in currents.get():
        if current.held and session.get_nested_transaction() in current.held.begin_blocks:
            current.held.asked_to_commit = True
