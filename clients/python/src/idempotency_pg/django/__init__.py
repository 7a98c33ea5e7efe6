"""The guard for Django and Django REST framework, and the app that installs its functions."""

from .._lease.lease import current_lease
from ._jobs import complete_abandoned, leased, lookup, once
from ._view import idempotent

__all__ = ["complete_abandoned", "current_lease", "idempotent", "leased", "lookup", "once"]
