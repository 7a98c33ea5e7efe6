"""Which of the guard's calls a connection of psycopg 3 has prepared.

A statement that turns out to be gone fails its transaction. So a name is used only at the start of
a transaction, which can be sent again, and at the end of one whose start has found its own name.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    import psycopg


class Prepared:
    def __init__(self, db: psycopg.BaseConnection[Any]) -> None:
        # Where psycopg prepares statements itself, it drops them all after any rollback.
        self.needs_pid = db.prepare_threshold is None
        """Whether the server must still be asked for its process id."""
        self._is_intact = False
        self._names: dict[bytes, bytes] | None = None

    def allow(self, db: psycopg.BaseConnection[Any], backend_pid: bytes | None) -> None:
        """A pooler, which may not keep a statement, announces a process id of its own making."""
        self.needs_pid = False
        if backend_pid == b"%d" % db.pgconn.backend_pid:
            self._names = {}

    def forbid(self) -> None:
        """For an application that discards prepared statements."""
        self._names = None

    def name(self, sql: bytes, begins: bool, ends: bool) -> tuple[bytes | None, bool]:
        """Return the name to run the statement by, if any, and whether it is prepared already."""
        is_safe = begins or (ends and self._is_intact)
        self._is_intact = False
        if self._names is None or not is_safe:
            return None, False
        if name := self._names.get(sql):
            self._is_intact = not ends
            return name, True
        return f"idempotency_{uuid4().hex}".encode(), False

    def add(self, sql: bytes, name: bytes) -> None:
        if self._names is not None:
            self._names[sql] = name


_connections: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()


def prepared_on(db: psycopg.BaseConnection[Any]) -> Prepared:
    return _connections.get(db) or _connections.setdefault(db, Prepared(db))
