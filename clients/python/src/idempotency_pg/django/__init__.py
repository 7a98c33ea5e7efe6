"""The middleware and the guards for Django, and the app that installs its functions."""

from .._lease.public import current_lease
from ._jobs import complete_abandoned, leased, lookup, once
from ._middleware import IdempotencyMiddleware
from ._scope import user_id
from ._view import idempotent

__all__ = [
    "IdempotencyMiddleware",
    "complete_abandoned",
    "current_lease",
    "idempotent",
    "leased",
    "lookup",
    "once",
    "user_id",
]
