"""Jobs on Django's connection."""

from collections.abc import Callable
from datetime import timedelta

from .._coroutines import run_now
from .._jobs import abandoned
from .._jobs import lookup as _lookup
from .._jobs import run as _jobs
from .._jobs.abandoned import Completion
from .._jobs.blocks import Block
from .._jobs.lookup import KeyState
from .._jobs.run import Attempt, Job, Key
from .._lease.lease import Lease
from .._lease.terms import Terms
from ._job_database import JobDatabase
from ._leased import as_answer


def once(
    key: Key,
    *,
    scope: Key,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    using: str = "default",
) -> Block[Attempt]:
    """Like `idempotency_pg.once`, as an atomic block on the database `using`."""
    job = Job(key, scope, request, ttl, wait)
    return Block(job, lambda job: _jobs.once(JobDatabase(using), job))


def leased(
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
    using: str = "default",
) -> Block[Lease]:
    """Like `idempotency_pg.leased`. It refuses to run in any atomic block but a TestCase's."""
    return Block(
        Job(key, scope, request, ttl, wait),
        lambda job: _jobs.leased(JobDatabase(using), job, Terms(lease, kind, renew_for)),
    )


def lookup(key: str, *, scope: str, using: str = "default") -> KeyState:
    """Like `idempotency_pg.lookup`."""
    return run_now(_lookup.lookup(JobDatabase(using), key, scope))


def complete_abandoned(
    function: Callable[[Lease], object],
    *,
    kind: str,
    lease: timedelta,
    limit: int = 100,
    renew_for: timedelta | None = None,
    using: str = "default",
) -> Completion:
    """Like `idempotency_pg.complete_abandoned`. For a view's key, return an HttpResponse."""
    db, terms = JobDatabase(using), Terms(lease, kind, renew_for)
    return run_now(abandoned.complete_abandoned(db, function, terms, limit, as_answer))
