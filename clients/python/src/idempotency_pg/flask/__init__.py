"""The guard for Flask views that use a SQLAlchemy session."""

from .._lease.lease import current_lease
from ._leased import complete_abandoned
from ._view import idempotent

__all__ = ["complete_abandoned", "current_lease", "idempotent"]
