"""A driver's connection below Django or SQLAlchemy, on psycopg 3, psycopg2 or asyncpg.

The package's calls go straight to the driver, so no query log or hook of the application's gets a
request, a response or a token. All of this is synchronous. An async engine runs it in a greenlet.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, get_args

from .._options import Isolation
from .._sql import calls
from .._sql.calls import Call, Facts, Row
from .._sql.errors import TransactionError, Unavailable, sqlstate, typed_errors
from . import pipeline

known_facts: dict[Hashable, Facts] = {}
"""For each place that a link has led to."""

# libpq's PQTRANS_IDLE and PQTRANS_INTRANS.
_IDLE, _IN_TRANSACTION = 0, 2


class Link(ABC):
    source: Any
    """The library's own object, which tells whether two links are the same."""
    driver: Any
    dbapi: Any
    """The driver's connection, or SQLAlchemy's synchronous adapter of it."""
    place: Hashable
    """Is equal for all the connections of one engine or alias."""
    is_postgres: bool
    is_asyncpg = False

    @abstractmethod
    def is_held(self) -> bool:
        """Whether the connection has not been closed or gone back to its pool."""

    @abstractmethod
    def library_errors(self) -> AbstractContextManager[object]:
        """Turns the driver's errors into those that the library's users catch."""

    def fetch(self, call: Call, commit: bool = False) -> Row:
        """Run a call. COMMIT may be sent along if `commit` is true, but the caller commits too."""
        facts = self.facts()
        short = call.short() if call.short and facts.has_short_way else None
        with typed_errors():
            try:
                return self._run(short or call._replace(schema=facts.schema), commit)
            except Exception as error:
                if sqlstate(error) in ("42883", "3F000"):
                    known_facts.clear()  # The functions may have been installed again, elsewhere.
                    if short:
                        # To begin again here would lose what the transaction did before the claim.
                        raise Unavailable("The database has lost its short way.") from error
                raise

    def fetch_alone(self, call: Call) -> Row:
        """Commit a call in one round trip, on an idle connection in autocommit mode."""
        try:
            return self.fetch(call, commit=True)
        except Exception:
            self.abort()
            raise

    def fetch_unless_failed(self, call: Call) -> Row | None:
        """A transaction that has failed must get its usual answer to COMMIT."""
        try:
            return None if self.has_failed(ask=False) else self.fetch(call)
        except Exception as error:
            if sqlstate(error) != "25P02":
                raise
            return None

    def run_with(self, statement: Callable[[], object], call: Call) -> Row | None:
        """Commit the application's statement with a call in one round trip, or else do nothing."""
        return None

    def execute(self, sql: str) -> None:
        with self.library_errors(), closing(self.dbapi.cursor()) as cursor:
            cursor.execute(sql)

    def abort(self) -> None:
        """Roll back a transaction that the package began by itself, after an error."""
        with suppress(Exception):
            if not self.is_idle():
                self.execute("ROLLBACK")

    def facts(self) -> Facts:
        if (facts := known_facts.get(self.place)) is None:
            facts = known_facts[self.place] = Facts(*self._run(calls.FACTS))
        return facts

    def is_autocommit(self) -> bool:
        return bool(getattr(self.dbapi, "autocommit", False))

    def is_idle(self) -> bool:
        """Whether the server has no transaction open, whatever the library believes."""
        if self.is_asyncpg:
            return not (self.driver.is_closed() or self.driver.is_in_transaction())
        return not self.driver.closed and self.driver.info.transaction_status == _IDLE

    def has_failed(self, ask: bool) -> bool:
        """Whether COMMIT would roll back. asyncpg has to ask, which it does only if `ask`."""
        if not self.is_asyncpg:
            return self.driver.info.transaction_status not in (_IDLE, _IN_TRANSACTION)
        try:
            if ask:
                self.execute("SELECT")
        except Exception:
            return True
        return False

    def has_written(self) -> bool:
        if not self.is_postgres or self.is_idle():
            return False
        row = self.fetch_unless_failed(calls.WRITTEN)
        return bool(row and row[0])

    def is_read_only(self) -> bool:
        names = "in_hot_standby", "default_transaction_read_only"
        if self.is_asyncpg:
            return any(getattr(self.driver.get_settings(), name, "") == "on" for name in names)
        return any(self.driver.info.parameter_status(name) == "on" for name in names)

    def isolate(self, level: Isolation) -> bool:
        """Give the transaction a level. Return false if it is too late for that."""
        if self.is_autocommit() or not self.is_idle():
            return False
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {level.upper()}")
        return True

    def require_isolation(self, level: Isolation, cure: str) -> None:
        [current] = self._run(Call("SHOW transaction_isolation"))
        levels = "read uncommitted", *get_args(Isolation)
        if levels.index(current) < levels.index(level):
            raise TransactionError(
                f"The route asks for the isolation level {level}, but its transaction had already"
                f" begun as {current}. {cure}"
            )

    def _run(self, call: Call, commit: bool = False) -> Row:
        with self.library_errors():
            if pipeline.serves(self.driver):
                return pipeline.fetch(self.dbapi, call, commit)
            with closing(self.dbapi.cursor()) as cursor:
                cursor.execute(call.sql(has_numbers=self.is_asyncpg), call.values)
                return tuple(cursor.fetchone())
