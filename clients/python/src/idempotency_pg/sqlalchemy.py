"""Jobs on a SQLAlchemy session, with psycopg, psycopg2 or asyncpg.

Each function takes a Session or a scoped_session. Given an AsyncSession or an async_scoped_session,
it is asynchronous: use `async with` or `await`.
"""

from __future__ import annotations

from collections.abc import Coroutine
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from ._jobs import blocks
from ._jobs import lookup as _lookup
from ._jobs.blocks import AsyncBlock, Block
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt, Key, LeasedOptions, OnceOptions
from ._jobs.sqlalchemy import completer, database_of, is_async, run_on
from ._lease.public import AsyncLease, Lease

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session
    from typing_extensions import Unpack

    _Sync: TypeAlias = Session | scoped_session[Any]
    _Async: TypeAlias = AsyncSession | async_scoped_session[Any]

__all__ = ["complete_abandoned", "leased", "lookup", "once"]

complete_abandoned = completer(None)


@overload
def once(
    session: _Sync, key: Key, *, scope: Key, **options: Unpack[OnceOptions]
) -> Block[Attempt]: ...
@overload
def once(
    session: _Async, key: Key, *, scope: Key, **options: Unpack[OnceOptions]
) -> AsyncBlock[Attempt]: ...
def once(session: _Sync | _Async, key: Key, *, scope: Key, **options: Unpack[OnceOptions]) -> Any:
    """Like `idempotency_pg.once`. In the block, `session.commit()` only sets a savepoint.

    The end of the block commits the session, unless it is inside `session.begin()`.
    """
    parts = blocks.once(lambda: database_of(session), key, scope, options)
    return AsyncBlock(*parts) if is_async(session) else Block(*parts)


@overload
def leased(
    session: _Sync, key: Key, *, scope: Key, lease: timedelta, **options: Unpack[LeasedOptions]
) -> Block[Lease]: ...
@overload
def leased(
    session: _Async, key: Key, *, scope: Key, lease: timedelta, **options: Unpack[LeasedOptions]
) -> AsyncBlock[AsyncLease]: ...
def leased(
    session: _Sync | _Async,
    key: Key,
    *,
    scope: Key,
    lease: timedelta,
    **options: Unpack[LeasedOptions],
) -> Any:
    """Like `idempotency_pg.leased`. Until the finish, `session.commit()` only sets a savepoint.

    The session's writes commit with the next `save`, or with the finish.
    """
    parts = blocks.leased(lambda: database_of(session), key, scope, lease, options)
    return AsyncBlock(*parts) if is_async(session) else Block(*parts)


@overload
def lookup(session: _Sync, key: str, *, scope: str) -> KeyState: ...
@overload
def lookup(session: _Async, key: str, *, scope: str) -> Coroutine[Any, Any, KeyState]: ...
def lookup(session: _Sync | _Async, key: str, *, scope: str) -> Any:
    """Like `idempotency_pg.lookup`."""
    return run_on(session, lambda db: _lookup.lookup(db, key, scope))
