"""The functions for jobs, written once for every kind of connection and session."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic, TypeVar, cast

from typing_extensions import Unpack

from .._coroutines import Pending, run_now
from .._db.database import Database
from .._http.leased import ToAnswer
from .._lease.public import AsyncLease, Lease
from .._options import CompletionOptions, LeasedOptions, OnceOptions, checked
from . import abandoned, lookup, run
from .blocks import Block
from .run import Attempt, Job, Key

Db = TypeVar("Db")
Found = TypeVar("Found")
Done = TypeVar("Done")


class Jobs(Generic[Db, Found, Done]):
    """On an asynchronous connection or session, use `async with`, or await the result.

    So `lookup` and `complete_abandoned` return a Found and a Done, which may be coroutines.
    """

    def __init__(
        self,
        connect: Callable[[Db], Database],
        is_async: Callable[[Db], bool],
        to_answer: ToAnswer | None = None,
    ) -> None:
        """Only a framework can store what its views return, so only it has `to_answer`."""
        self._connect, self._is_async, self._to_answer = connect, is_async, to_answer

    def once(
        self, db: Db, key: Key, *, scope: Key, **options: Unpack[OnceOptions]
    ) -> Block[Attempt, Attempt]:
        """Run a block in a transaction whose writes commit only the first time the key is used.

        In an open transaction, the block is a savepoint. Raises InProgress while another attempt
        has the key, and KeyReused if the key was used with another `request`.

        As a decorator it calls the function only the first time, and returns that call's result.
        `key`, `scope` and `request` may then be functions, which get the arguments of each call.
        """
        job = Job(key, scope, options.get("request"), checked(OnceOptions, options))
        return Block(job, lambda job: run.once(self._connect(db), job), self._is_async(db))

    def leased(
        self, db: Db, key: Key, *, scope: Key, lease: timedelta, **options: Unpack[LeasedOptions]
    ) -> Block[Lease, AsyncLease]:
        """Hold the key for `lease` while a block does work outside the database.

        The end of the block finishes the key, and an exception releases it for the next attempt.
        No transaction may be open. Raises what `once` raises, and LeaseLost after a takeover.
        `kind` names the work for `complete_abandoned`, and has the request stored until the finish.
        """
        job = Job(key, scope, options.get("request"), checked(LeasedOptions, options, lease=lease))
        return Block(job, lambda job: run.leased(self._connect(db), job), self._is_async(db))

    def lookup(self, db: Db, key: str, *, scope: str) -> Found:
        """Return the KeyState that tells what became of a key, without claiming it."""
        return cast(Found, self._run(db, lookup.lookup(self._connect(db), key, scope)))

    def complete_abandoned(
        self,
        db: Db,
        function: Callable[[Any], object],
        *,
        kind: str,
        lease: timedelta,
        **options: Unpack[CompletionOptions],
    ) -> Done:
        """Take over up to `limit` abandoned keys of a kind, and finish each with `function(lease)`.

        A key whose function fails is logged, and left for the next run. One that was begun more
        than `max_age` ago is logged and left alone. Runs may overlap. Returns a Completion.
        """
        chosen = checked(CompletionOptions, options, kind=kind, lease=lease)
        work = abandoned.run(self._connect(db), chosen, function, self._to_answer)
        return cast(Done, self._run(db, work))

    def _run(self, db: Db, coroutine: Pending[object]) -> object:
        return coroutine if self._is_async(db) else run_now(coroutine)
