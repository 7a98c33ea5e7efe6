"""Jobs on any kind of SQLAlchemy session, with psycopg, psycopg2 or asyncpg.

In a block, `session.commit()` only sets a savepoint. The end of `once` commits the session, unless
it is inside `session.begin()`. Under `leased`, writes commit with the next `save` or the finish.
"""

from typing import TYPE_CHECKING, Any, TypeAlias, overload

from ._coroutines import Pending
from ._db.sqlalchemy.database import SessionDatabase
from ._db.sqlalchemy.sessions import is_async
from ._jobs.api import Jobs
from ._jobs.lookup import KeyState

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

    _Sync: TypeAlias = Session | scoped_session[Any]
    _Async: TypeAlias = AsyncSession | async_scoped_session[Any]

__all__ = ["complete_abandoned", "leased", "lookup", "once"]

_api = Jobs["_Sync | _Async", Any, Any](SessionDatabase, is_async)
once, leased, complete_abandoned = _api.once, _api.leased, _api.complete_abandoned


@overload
def lookup(session: "_Sync", key: str, *, scope: str) -> KeyState: ...
@overload
def lookup(session: "_Async", key: str, *, scope: str) -> Pending[KeyState]: ...
def lookup(session: "_Sync | _Async", key: str, *, scope: str) -> Any:
    """Like `idempotency_pg.lookup`."""
    return _api.lookup(session, key, scope=scope)
