"""The one hook at the commit, which Django's and SQLAlchemy's modules call.

Below the middleware it spends the key. Below a guard it refuses a write that would commit without
the key. Both ask the database whether a transaction has written, and never the statement's text.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from .._context import holding
from .._sql.statements import command, ends_transaction
from .link import Link

# In autocommit mode, these mean the same inside a transaction of their own.
_PLAIN = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "VALUES", "TABLE"}
_HARMLESS = {"", "SET", "RESET", "SHOW", "LISTEN", "UNLISTEN", "DISCARD", "DEALLOCATE"}
# Another kind of database cannot be asked, so there any other statement counts as a write.
_HARMLESS_ELSEWHERE = {*_HARMLESS, "SELECT", "PRAGMA", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK"}

Send = Callable[[], object]


class Guard(Protocol):
    def before_statement(self, link: Link, sql: str) -> bool:
        """Return whether a commit on this link would matter."""

    def before_commit(self, link: Link) -> None: ...

    def before_unseen_commit(self, link: Link, sql: str) -> None: ...

    def on_error(self, link: Link, error: BaseException) -> None: ...


class Spender(Protocol):
    @property
    def is_watching(self) -> bool: ...

    def commit(self, link: Link, send: Send) -> None:
        """Spend the key if the transaction has written, and send its COMMIT."""

    def run_alone(self, link: Link, statement: Send) -> bool:
        """Commit a statement with the spend in one round trip, or return false and do nothing."""

    def before_unseen_commit(self, sql: str) -> None: ...


class Watchers(NamedTuple):
    guard: Guard | None = None
    spender: Spender | None = None
    is_apart: bool = False


_watchers = ContextVar("idempotency_pg watchers", default=Watchers())  # noqa: B039
watchers = _watchers.get


@contextmanager
def watched(**changes: Any) -> Iterator[None]:
    with holding(_watchers, watchers()._replace(**changes)):
        yield


def apart() -> AbstractContextManager[None]:
    """Goes around writes that a retry may repeat, such as a request log.

    They spend no key, and no guard refuses them. The block must contain their commit.

        with apart():
            RequestLog.objects.create(path=request.path)
    """
    return watched(is_apart=True)


def is_watched() -> bool:
    return watchers().guard is not None or _spender() is not None


def _spender() -> Spender | None:
    _, spender, is_apart = watchers()
    return spender if spender and not is_apart and spender.is_watching else None


def before_statement(link: Link, sql: str, is_plain: bool = True) -> bool:
    """Return true if the statement must be sent through `run_alone`.

    It is not plain if it is a batch, opens a cursor or streams its data.
    """
    guard, spender = watchers().guard, _spender()
    if guard and not guard.before_statement(link, sql):
        guard = None
    if not (guard or spender):
        return False
    if not link.is_postgres:
        is_unseen = command(sql) not in _HARMLESS_ELSEWHERE
    elif not link.is_autocommit():
        is_unseen = ends_transaction(sql)
    elif (word := command(sql)) in _PLAIN and is_plain and link.is_idle():
        return True
    else:
        is_unseen = word not in _HARMLESS
    if is_unseen and guard:
        guard.before_unseen_commit(link, sql)
    if is_unseen and spender:
        spender.before_unseen_commit(sql)
    return False


def run_alone(link: Link, statement: Send) -> None:
    """A statement in autocommit mode has no COMMIT, so it gets a transaction of its own."""
    spender = _spender()
    if spender and not watchers().guard and spender.run_alone(link, statement):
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
    guard, spender = watchers().guard, _spender()
    if not link.is_postgres or link.is_idle():
        send()
        return
    try:
        if guard:
            guard.before_commit(link)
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
    if guard := watchers().guard:
        guard.on_error(link, error)
