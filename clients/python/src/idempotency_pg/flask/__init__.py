"""The middleware and the guard for Flask applications that use SQLAlchemy."""

from .._jobs.sqlalchemy import completer
from .._lease.public import current_lease
from .._sql.install import install
from ._middleware import Idempotency
from ._response import as_answer
from ._view import idempotent

__all__ = ["Idempotency", "complete_abandoned", "current_lease", "idempotent", "install"]

complete_abandoned = completer(as_answer)
