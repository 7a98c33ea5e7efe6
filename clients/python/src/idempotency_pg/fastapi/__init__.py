"""The middleware and the guard for FastAPI applications that use SQLAlchemy."""

from typing import Any

from .._db.sqlalchemy.database import SessionDatabase
from .._db.sqlalchemy.sessions import is_async
from .._jobs.api import Jobs
from .._lease.public import current_lease
from .._sql.install import install
from ._decorator import idempotent
from ._middleware import IdempotencyMiddleware
from ._response import as_answer
from ._route import IdempotentRoute
from ._scope import user_id

__all__ = [
    "IdempotencyMiddleware",
    "IdempotentRoute",
    "complete_abandoned",
    "current_lease",
    "idempotent",
    "install",
    "user_id",
]

complete_abandoned = Jobs[Any, Any, Any](SessionDatabase, is_async, as_answer).complete_abandoned
