"""Jobs on Django's connection. `using` names the database."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from typing_extensions import Unpack

from .._db.django.database import DjangoDatabase
from .._jobs.abandoned import Completion
from .._jobs.api import Jobs
from .._jobs.blocks import Block
from .._jobs.lookup import KeyState
from .._jobs.run import Attempt, Key
from .._lease.public import Lease
from .._options import CompletionOptions, LeasedOptions, OnceOptions
from ._response import to_answer

_api = Jobs[str, KeyState, Completion](DjangoDatabase, lambda using: False, to_answer)


def once(
    key: Key, *, scope: Key, using: str = "default", **options: Unpack[OnceOptions]
) -> Block[Attempt, Any]:
    """Like `idempotency_pg.once`, as an atomic block."""
    return _api.once(using, key, scope=scope, **options)


def leased(
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    using: str = "default",
    **options: Unpack[LeasedOptions],
) -> Block[Lease, Any]:
    """Like `idempotency_pg.leased`. It refuses to run in any atomic block but a TestCase's."""
    return _api.leased(using, key, scope=scope, lease=lease, **options)


def lookup(key: str, *, scope: str, using: str = "default") -> KeyState:
    """Like `idempotency_pg.lookup`."""
    return _api.lookup(using, key, scope=scope)


def complete_abandoned(
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    using: str = "default",
    **options: Unpack[CompletionOptions],
) -> Completion:
    """Like `idempotency_pg.complete_abandoned`. For a view's key, return an HttpResponse."""
    return _api.complete_abandoned(using, function, kind=kind, lease=lease, **options)
