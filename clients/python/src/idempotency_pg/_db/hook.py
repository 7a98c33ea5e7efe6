"""The one hook at the commit, which Django's and SQLAlchemy's modules call.

Below the middleware it spends the key. Below a guard it refuses a write that would commit without
the key. Both ask the database whether a transaction has written, and never the statement's text.
"""

from collections.abc import Callable
from typing import Protocol

from .._context import context
from .._sql.statements import command, ends_transaction
from .link import Link
from .watch import Watch

# In autocommit mode, these mean the same inside a transaction of their own.
_PLAIN = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "VALUES", "TABLE"}
_HARMLESS = {"", "SET", "RESET", "SHOW", "LISTEN", "UNLISTEN", "DISCARD", "DEALLOCATE"}
# Another kind of database cannot be asked, so there any other statement counts as a write.
_HARMLESS_ELSEWHERE = {*_HARMLESS, "SELECT", "PRAGMA", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK"}

Send = Callable[[], object]


class Spender(Protocol):
    @property
    def is_watching(self) -> bool: ...

    def commit(self, link: Link, send: Send) -> None:
        """Spend the key if the transaction has written, and send its COMMIT."""

    def run_alone(self, link: Link, statement: Send) -> bool:
        """Commit a statement with the spend in one round trip, or return false and do nothing."""

    def before_unseen_commit(self, sql: str) -> None: ...


def is_watched() -> bool:
    return _watchers() != (None, None)


def _watchers() -> tuple[Watch | None, Spender | None]:
    watch, spender, is_apart, *_ = context()
    return watch, spender if spender and not is_apart and spender.is_watching else None


def before_statement(link: Link, sql: str, is_plain: bool = True) -> bool:
    """Return true if the statement must be sent through `run_alone`.

    It is not plain if it is a batch, opens a cursor or streams its data.
    """
    watch, spender = _watchers()
    if watch and not watch.before_statement(link, sql):
        watch = None
    if not (watch or spender):
        return False
    if not link.is_postgres:
        is_unseen = command(sql) not in _HARMLESS_ELSEWHERE
    elif not link.is_autocommit():
        is_unseen = ends_transaction(sql)
    elif (word := command(sql)) in _PLAIN and is_plain and link.is_idle():
        return True
    else:
        is_unseen = word not in _HARMLESS
    if is_unseen and watch:
        watch.before_unseen_commit(link, sql)
    if is_unseen and spender:
        spender.before_unseen_commit(sql)
    return False


def run_alone(link: Link, statement: Send) -> None:
    """A statement in autocommit mode has no COMMIT, so it gets a transaction of its own."""
    watch, spender = _watchers()
    if spender and not watch and spender.run_alone(link, statement):
        return
    link.execute("BEGIN")
    try:
        statement()
    except BaseException:
        link.abort()
        raise
    commit(link, lambda: link.execute("COMMIT"), link.abort)


def commit(link: Link, send: Send, roll_back: Send) -> None:
    """A refusal or a failed spend rolls back, and reaches the application as its commit's error."""
    watch, spender = _watchers()
    if not link.is_postgres or link.is_idle():
        send()
        return
    try:
        if watch:
            watch.before_commit(link)
        if spender:
            spender.commit(link, send)
        else:
            send()
    except Exception as error:
        on_error(link, error)
        if not link.is_idle():
            try:
                roll_back()
            except Exception:
                raise error from error.__cause__
        raise


def on_error(link: Link, error: BaseException) -> None:
    if watch := _watchers()[0]:
        watch.on_error(link, error)
