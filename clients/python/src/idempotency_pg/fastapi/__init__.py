"""The middleware and the guard for FastAPI applications that use SQLAlchemy."""

from .._jobs.sqlalchemy import completer
from .._lease.public import current_lease
from .._sql.install import install
from ._decorator import idempotent
from ._middleware import IdempotencyMiddleware
from ._response import as_answer
from ._route import IdempotentRoute

__all__ = [
    "IdempotencyMiddleware",
    "IdempotentRoute",
    "complete_abandoned",
    "current_lease",
    "idempotent",
    "install",
]

complete_abandoned = completer(as_answer)
