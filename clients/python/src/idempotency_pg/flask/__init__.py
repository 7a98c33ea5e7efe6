"""The middleware and the guard for Flask applications that use SQLAlchemy."""

from typing import Any

from .._db.sqlalchemy.database import SessionDatabase
from .._db.sqlalchemy.sessions import is_async
from .._jobs.api import Jobs
from .._lease.public import current_lease
from .._sql.install import install
from ._middleware import Idempotency
from ._response import as_answer
from ._view import idempotent

__all__ = ["Idempotency", "complete_abandoned", "current_lease", "idempotent", "install"]

complete_abandoned = Jobs[Any, Any, Any](SessionDatabase, is_async, as_answer).complete_abandoned
