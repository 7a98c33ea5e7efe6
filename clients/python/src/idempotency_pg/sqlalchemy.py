"""Jobs on any kind of SQLAlchemy session, with psycopg, psycopg2 or asyncpg.

In a block, `session.commit()` only sets a savepoint. The end of `once` commits the session, unless
it is inside `session.begin()`. Under `leased`, writes commit with the next `save` or the finish.
"""

from typing import Any

from ._db.sqlalchemy.database import SessionDatabase
from ._db.sqlalchemy.sessions import is_async
from ._jobs.api import Jobs

__all__ = ["complete_abandoned", "leased", "lookup", "once"]

_jobs = Jobs[Any, Any, Any](SessionDatabase, is_async)
once, leased, lookup = _jobs.once, _jobs.leased, _jobs.lookup
complete_abandoned = _jobs.complete_abandoned
