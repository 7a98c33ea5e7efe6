"""Idempotency keys that commit with the work they guard, on PostgreSQL."""

from ._db.psycopg import complete_abandoned, leased, lookup, once
from ._http.kept_request import StoredRequest
from ._http.problem import Problem
from ._jobs.abandoned import Completion
from ._jobs.lookup import KeyState
from ._jobs.run import Attempt
from ._lease.lease import AsyncLease, Lease, current_lease
from ._sql.errors import (
    IdempotencyError,
    InProgress,
    InvalidInput,
    KeyReused,
    LeaseLost,
    TransactionError,
)
from ._sql.install import install

__all__ = [
    "AsyncLease",
    "Attempt",
    "Completion",
    "IdempotencyError",
    "InProgress",
    "InvalidInput",
    "KeyReused",
    "KeyState",
    "Lease",
    "LeaseLost",
    "Problem",
    "StoredRequest",
    "TransactionError",
    "complete_abandoned",
    "current_lease",
    "install",
    "leased",
    "lookup",
    "once",
]
