"""Prepares the package's calls on a connection of psycopg 3, so that the server plans each once.

An application can discard prepared statements at any time, as with DISCARD ALL. A call that uses a
discarded statement fails, and its whole transaction fails with it. That does no harm when the call
is the first of its transaction, because it can simply be sent again. So the first call may always
use a prepared statement.

The last call of a transaction must not fail in this way, since the view's work would be lost. It is
prepared separately for each first call, and after it. If the first call's statement still exists,
then nothing has been discarded since it was prepared, and so the last call's exists too. The calls
in between are never prepared.
"""

from collections import defaultdict
from uuid import uuid4


class Statement:
    def __init__(self) -> None:
        self.name = f"idempotency_{uuid4().hex}".encode()
        self.is_prepared = False


class Prepared:
    def __init__(self, is_wanted: bool) -> None:
        self.needs_pid = is_wanted
        """Whether the server must still be asked for its process id."""
        self._start: bytes | None = None
        self._statements: defaultdict[tuple[bytes | None, bytes], Statement] | None = None

    def allow(self, announced_pid: int, backend_pid: bytes | None) -> None:
        """A pooler, which may not keep a statement, announces a process id of its own making."""
        self.needs_pid = False
        if backend_pid == b"%d" % announced_pid:
            self._statements = defaultdict(Statement)

    def forbid(self) -> None:
        """For an application that discards prepared statements."""
        self._statements = None

    def statement(self, sql: bytes, begins: bool, ends: bool) -> Statement | None:
        """Return the statement to run a call by, if it may have one."""
        start, self._start = self._start, None
        if self._statements is None or not (begins or (ends and start)):
            return None
        if not ends:
            self._start = sql
        return self._statements[None if begins else start, sql]
