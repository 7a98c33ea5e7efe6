"""Jobs on Django's connection."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from .._coroutines import run_now
from .._db.django.database import DjangoDatabase
from .._jobs import abandoned, blocks
from .._jobs import lookup as _lookup
from .._jobs.abandoned import Completion, CompletionOptions
from .._jobs.blocks import Block
from .._jobs.lookup import KeyState
from .._jobs.run import Attempt, Key, LeasedOptions, OnceOptions
from .._lease.public import Lease
from ._response import as_answer

if TYPE_CHECKING:
    from typing_extensions import Unpack


def once(
    key: Key, *, scope: Key, using: str = "default", **options: Unpack[OnceOptions]
) -> Block[Attempt]:
    """Like `idempotency_pg.once`, as an atomic block on the database `using`."""
    return Block(*blocks.once(lambda: DjangoDatabase(using), key, scope, options))


def leased(
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    using: str = "default",
    **options: Unpack[LeasedOptions],
) -> Block[Lease]:
    """Like `idempotency_pg.leased`. It refuses to run in any atomic block but a TestCase's."""
    return Block(*blocks.leased(lambda: DjangoDatabase(using), key, scope, lease, options))


def lookup(key: str, *, scope: str, using: str = "default") -> KeyState:
    """Like `idempotency_pg.lookup`."""
    return run_now(_lookup.lookup(DjangoDatabase(using), key, scope))


def complete_abandoned(
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    using: str = "default",
    **options: Unpack[CompletionOptions],
) -> Completion:
    """Like `idempotency_pg.complete_abandoned`. For a view's key, return an HttpResponse."""
    db, work = DjangoDatabase(using), abandoned.complete_abandoned
    return run_now(work(db, function, as_answer, kind=kind, lease=lease, **options))
