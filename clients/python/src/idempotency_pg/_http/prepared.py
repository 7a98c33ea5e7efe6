"""Which of the guard's calls a connection of psycopg 3 has prepared.

A statement that turns out to be gone fails its transaction. Unless psycopg takes that risk itself, a
name is therefore used only at the start of a transaction, which can be sent again, and at the end of
one whose start has found its own name still there.
"""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    import psycopg

_numbers = count()


class Prepared:
    def __init__(self) -> None:
        self.is_known = False
        """Whether the server has been asked for its process id."""
        self._is_intact = self._is_shared = False
        self._names: dict[Any, bytes] | None = None

    def allow(self, db: psycopg.BaseConnection[Any], backend_pid: bytes | None) -> None:
        """A pooler, which may not keep a statement, announces a process id of its own making."""
        self.is_known = True
        if backend_pid == b"%d" % db.pgconn.backend_pid:
            # Where psycopg prepares too, it drops all statements after a rollback, even one to a
            # savepoint. Only its own list of names tells of that.
            self._is_shared = db.prepare_threshold is not None
            manager = getattr(db, "_prepared", None)
            self._names = getattr(manager, "_names", None) if self._is_shared else {}

    def forbid(self) -> None:
        """For an application that discards prepared statements."""
        self._names = None

    def name(self, sql: bytes, begins: bool, ends: bool) -> tuple[bytes | None, bool]:
        """Return the name to run the statement by, if any, and whether it is prepared already."""
        is_safe = self._is_shared or begins or (ends and self._is_intact)
        self._is_intact = False
        if self._names is None or not is_safe:
            return None, False
        if name := self._names.get((sql, ())):
            self._is_intact = not ends
            return name, True
        return b"idempotency_%d" % next(_numbers), False

    def add(self, sql: bytes, name: bytes) -> None:
        if self._names is not None:
            self._names[sql, ()] = name


_connections: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()


def prepared_on(db: object) -> Prepared:
    return _connections.get(db) or _connections.setdefault(db, Prepared())
