"""Guards for work that is not an HTTP request, on any synchronous connection."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Protocol

from . import _calls
from ._calls import Call, Claim, Row
from ._errors import InProgress, InvalidInput, TransactionError

logger = logging.getLogger("idempotency_pg")

# For a decorator, a function of the arguments of each call.
Key = str | Callable[..., str]


class Database(Protocol):
    def fetch(self, call: Call) -> Row: ...

    def transaction(self) -> AbstractContextManager[object]:
        """A transaction, or a savepoint if one is open."""

    def outermost_transaction(self) -> AbstractContextManager[object]:
        """A transaction that really commits. Raises TransactionError if it could not."""


class Undo(Exception):
    """Leaves a transaction block with a rollback."""


def _to_json(value: object) -> str | None:
    return None if value is None else json.dumps(value, allow_nan=False)


def _from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def _as_stored(value: object) -> Any:
    """The first attempt gets what a retry would: a list for a tuple, for one."""
    return _from_json(_to_json(value))


@dataclass(frozen=True)
class Job:
    key: Any
    scope: Any
    request: Any
    ttl: timedelta | None
    wait: timedelta | None

    def for_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> "Job":
        key, scope, request = (
            value(*args, **kwargs) if callable(value) else value
            for value in (self.key, self.scope, self.request)
        )
        return replace(self, key=key, scope=scope, request=request)

    def begin_lease(self, lease: timedelta) -> Call:
        if lease is None:
            raise TypeError("lease must be a datetime.timedelta, not None.")
        return self.begin(lease)

    def begin(self, lease: timedelta | None = None) -> Call:
        # The server would only say that no function takes such arguments.
        for name, value in ("key", self.key), ("scope", self.scope):
            if not isinstance(value, str):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
            # Each driver refuses these in its own way.
            if re.search(r"[\0\ud800-\udfff]", value):
                raise InvalidInput(f"{name} must not contain NUL or half of a surrogate pair.")
        _calls.require_durations(ttl=self.ttl, wait=self.wait, lease=lease)
        request = _to_json(self.request)
        return _calls.begin(
            self.key, self.scope, request, ttl=self.ttl, wait=self.wait, lease=lease
        )

    def claim(self, row: Row) -> Claim:
        claim = Claim.of(row)
        if claim.outcome == "in_progress":
            raise InProgress(f"The key {self.key!r} of the scope {self.scope!r} is in progress.")
        return claim

    def finish(self, result: object, token: str | None = None) -> Call:
        return _calls.finish(self.key, self.scope, _to_json(result), token=token)


class Attempt:
    """What `once` gives its block."""

    def __init__(self, claim: Claim) -> None:
        self.is_new: bool = claim.outcome == "new"
        """Whether the work is still to be done."""
        self.result: Any = _from_json(claim.response)
        """Set it to a JSON value when the attempt is new. A retry finds that value here."""
        self._claim = claim

    def _finish(self, job: Job) -> Call:
        if self._claim.outcome != "new":
            # A block that forgot to ask is_new must still not commit twice.
            self.result = _from_json(self._claim.response)
            raise Undo
        self.result = _as_stored(self.result)
        return job.finish(self.result)


class LeaseState:
    """What the synchronous and the asynchronous lease share: everything but running a call."""

    def __init__(self, job: Job, duration: timedelta, claim: Claim) -> None:
        self.is_new: bool = claim.outcome == "new"
        """Whether the work is still to be done, or to be completed."""
        self.checkpoint: Any = _from_json(claim.checkpoint)
        """The progress that was last given to `save`, or None."""
        self.attempt: int = claim.attempt
        """1 at first, and one more after each takeover."""
        self._job, self._duration, self._token = job, duration, claim.token
        self._is_open, self._result = self.is_new, _from_json(claim.response)

    @property
    def result(self) -> Any:
        """The JSON value that the finish stores, or that an earlier attempt stored."""
        return self._result

    @result.setter
    def result(self, value: object) -> None:
        self._require_open()
        self._result = _as_stored(value)

    def _save(self, progress: object) -> Call:
        self._require_open()
        job = self._job
        return _calls.checkpoint(
            job.key, job.scope, _to_json(progress), self._duration, self._token
        )

    def _saved(self, progress: object) -> None:
        if progress is not None:
            self.checkpoint = _as_stored(progress)

    def _finish(self, result: object) -> Call:
        self.result = self.result if result is None else result
        return self._job.finish(self.result, self._token)

    def _release(self) -> Call:
        return _calls.release(self._job.key, self._job.scope, self._token)

    def _require_open(self) -> None:
        if not self._is_open:
            raise TransactionError("The key is already finished. Do the work only if is_new.")

    @contextmanager
    def _logging_failed_release(self) -> Iterator[None]:
        # The block's own exception matters more, and the lease ends by itself.
        try:
            yield
        except Exception:
            logger.warning("Could not release the key %r.", self._job.key, exc_info=True)


class Lease(LeaseState):
    """What `leased` gives its block."""

    def __init__(self, db: Database, job: Job, duration: timedelta, claim: Claim) -> None:
        super().__init__(job, duration, claim)
        self._db = db

    def save(self, progress: object = None) -> None:
        """Renew the lease, and store a JSON value as the checkpoint unless it is None."""
        self._db.fetch(self._save(progress))
        self._saved(progress)

    def finish(self, result: object = None) -> None:
        """Store the result now. Call it in the transaction that makes the final writes."""
        self._db.fetch(self._finish(result))
        self._is_open = False


@contextmanager
def once(db: Database, job: Job) -> Iterator[Attempt]:
    with suppress(Undo), db.transaction():
        attempt = Attempt(job.claim(db.fetch(job.begin())))
        yield attempt
        db.fetch(attempt._finish(job))


@contextmanager
def leased(db: Database, job: Job, duration: timedelta) -> Iterator[Lease]:
    with db.outermost_transaction():
        lease = Lease(db, job, duration, job.claim(db.fetch(job.begin_lease(duration))))
    try:
        yield lease
        if lease._is_open:
            lease.finish()
    except Exception:
        if lease.is_new:
            with lease._logging_failed_release():
                db.fetch(lease._release())
        raise
