"""Idempotency keys that commit with the work they guard, on PostgreSQL."""

from ._db.hook import apart
from ._http.kept_request import KeptRequest
from ._http.options import OutcomeDetails
from ._http.problem import Problem
from ._jobs.abandoned import Completion
from ._jobs.lookup import KeyState
from ._jobs.psycopg import complete_abandoned, leased, lookup, once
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

StoredRequest = KeptRequest
"""The name that version 0.3.0 gave it."""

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
    "StoredRequest",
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
