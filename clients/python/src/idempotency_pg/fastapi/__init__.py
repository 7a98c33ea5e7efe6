"""The guard for FastAPI routes that use a SQLAlchemy session."""

from .._lease.lease import current_lease
from ._decorator import idempotent
from ._leased import complete_abandoned
from ._route import IdempotentRoute

__all__ = ["IdempotentRoute", "complete_abandoned", "current_lease", "idempotent"]
