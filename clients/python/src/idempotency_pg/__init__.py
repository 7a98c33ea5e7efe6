"""Idempotency keys that commit with the work they guard, on PostgreSQL."""

from ._errors import (
    IdempotencyError,
    InProgress,
    InvalidInput,
    KeyReused,
    LeaseLost,
    TransactionError,
)
from ._http.problem import Problem
from ._http.stored_request import StoredRequest
from ._jobs import Attempt
from ._lease.abandoned import Completion
from ._lease.lease import AsyncLease, Lease, current_lease
from ._lease.lookup import KeyState
from ._psycopg import complete_abandoned, leased, lookup, once
from ._setup import install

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
