"""Jobs on a SQLAlchemy session, with psycopg, psycopg2 or asyncpg.

Each function takes a Session or a scoped_session. Given an AsyncSession or an async_scoped_session,
it is asynchronous: use `async with` or `await`.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from ._jobs import lookup as _lookup
from ._jobs import run as _jobs
from ._jobs.blocks import AsyncBlock, Block
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt, Job, Key
from ._jobs.sqlalchemy import completer, database_of, is_async, run_on
from ._lease.lease import AsyncLease, Lease
from ._lease.terms import Terms

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

    _Sync: TypeAlias = Session | scoped_session[Any]
    _Async: TypeAlias = AsyncSession | async_scoped_session[Any]

__all__ = ["complete_abandoned", "leased", "lookup", "once"]

complete_abandoned = completer(None)


@overload
def once(session: _Sync, key: Key, *, scope: Key, **options: Any) -> Block[Attempt]: ...
@overload
def once(session: _Async, key: Key, *, scope: Key, **options: Any) -> AsyncBlock[Attempt]: ...
def once(  # type: ignore[misc]
    session: _Sync | _Async,
    key: Key,
    *,
    scope: Key,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
) -> Block[Attempt] | AsyncBlock[Attempt]:
    """Like `idempotency_pg.once`. In the block, `session.commit()` only flushes.

    The end of the block commits the session, unless it is inside `session.begin()`.
    """
    job = Job(key, scope, request, ttl, wait)
    return _block(session, job, lambda job: _jobs.once(database_of(session), job))


@overload
def leased(
    session: _Sync, key: Key, *, scope: Key, lease: timedelta, **options: Any
) -> Block[Lease]: ...
@overload
def leased(
    session: _Async, key: Key, *, scope: Key, lease: timedelta, **options: Any
) -> AsyncBlock[AsyncLease]: ...
def leased(  # type: ignore[misc]
    session: _Sync | _Async,
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    request: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    kind: str | None = None,
    renew_for: timedelta | None = None,
) -> Block[Lease] | AsyncBlock[AsyncLease]:
    """Like `idempotency_pg.leased`. Until the finish, `session.commit()` only flushes.

    The session's writes commit with the next `save`, or with the finish.
    """
    return _block(
        session,
        Job(key, scope, request, ttl, wait),
        lambda job: _jobs.leased(database_of(session), job, Terms(lease, kind, renew_for)),
    )


@overload
def lookup(session: _Sync, key: str, *, scope: str) -> KeyState: ...
@overload
def lookup(session: _Async, key: str, *, scope: str) -> Coroutine[Any, Any, KeyState]: ...
def lookup(session: _Sync | _Async, key: str, *, scope: str) -> Any:
    """Like `idempotency_pg.lookup`."""
    return run_on(session, lambda db: _lookup.lookup(db, key, scope))


def _block(
    session: _Sync | _Async, job: Job, start: Callable[[Job], Any]
) -> Block[Any] | AsyncBlock[Any]:
    return AsyncBlock(job, start) if is_async(session) else Block(job, start)
