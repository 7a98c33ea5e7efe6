"""Idempotency keys that commit with the work they guard, on PostgreSQL."""

from ._context import apart
from ._db.psycopg import PsycopgDatabase
from ._http.kept_request import KeptRequest
from ._http.problem import Problem
from ._http.runner import OutcomeDetails
from ._jobs.abandoned import Completion
from ._jobs.api import Jobs
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt
from ._lease.base import provider_key, spend
from ._lease.public import AsyncLease, Lease, current_lease
from ._sql.errors import (
    IdempotencyError,
    InProgress,
    Interrupted,
    InvalidInput,
    KeyReused,
    LeaseLost,
    TransactionError,
)
from ._sql.install import install

_api = Jobs[object, KeyState, Completion](PsycopgDatabase, is_async=lambda db: False)
once, leased, lookup = _api.once, _api.leased, _api.lookup
complete_abandoned = _api.complete_abandoned

__all__ = [
    "AsyncLease",
    "Attempt",
    "Completion",
    "IdempotencyError",
    "InProgress",
    "Interrupted",
    "InvalidInput",
    "KeptRequest",
    "KeyReused",
    "KeyState",
    "Lease",
    "LeaseLost",
    "OutcomeDetails",
    "Problem",
    "TransactionError",
    "apart",
    "complete_abandoned",
    "current_lease",
    "install",
    "leased",
    "lookup",
    "once",
    "provider_key",
    "spend",
]
