"""Jobs on a psycopg connection."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .._coroutines import run_now
from .._db.psycopg import PsycopgDatabase
from .._lease.public import Lease
from . import abandoned, blocks
from . import lookup as _lookup
from .abandoned import Completion, CompletionOptions
from .blocks import Block
from .lookup import KeyState
from .run import Attempt, Key, LeasedOptions, OnceOptions

if TYPE_CHECKING:
    import psycopg
    from typing_extensions import Unpack


def once(
    db: psycopg.Connection[Any], key: Key, *, scope: Key, **options: Unpack[OnceOptions]
) -> Block[Attempt]:
    """Run a block in a transaction whose writes commit only the first time that the key is used.

    If `db` has an open transaction, the block is a savepoint in it. Raises InProgress while another
    attempt has the key, and KeyReused if the key was used with another `request`.

    As a decorator it calls the function only the first time, and returns that call's result. `key`,
    `scope` and `request` may then be functions, which get the arguments of each call.
    """
    return Block(*blocks.once(lambda: PsycopgDatabase(db), key, scope, options))


def leased(
    db: psycopg.Connection[Any],
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    **options: Unpack[LeasedOptions],
) -> Block[Lease]:
    """Hold the key for `lease` while a block does work outside the database.

    The end of the block finishes the key, and an exception releases it for the next attempt. `db`
    must be in autocommit mode. Raises what `once` raises, and LeaseLost after a takeover.

    `kind` names the work for `complete_abandoned`, and has the request stored until the finish.
    The lease is renewed for `renew_for`, which is 10 minutes by default.
    """
    return Block(*blocks.leased(lambda: PsycopgDatabase(db), key, scope, lease, options))


def lookup(db: psycopg.Connection[Any], key: str, *, scope: str) -> KeyState:
    """Tell what became of a key, without claiming it."""
    return run_now(_lookup.lookup(PsycopgDatabase(db), key, scope))


def complete_abandoned(
    db: psycopg.Connection[Any],
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    **options: Unpack[CompletionOptions],
) -> Completion:
    """Take over up to `limit` abandoned keys of a kind, and finish each with `function(lease)`.

    A key whose function fails is logged, and left for the next run. A key that was begun more than
    `max_age` ago is logged and left alone. Several runs may overlap.
    """
    work = abandoned.complete_abandoned
    return run_now(work(PsycopgDatabase(db), function, None, kind=kind, lease=lease, **options))
