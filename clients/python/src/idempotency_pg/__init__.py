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
from ._jobs import Attempt, Lease
from ._psycopg import leased, once
from ._setup import install

__all__ = [
    "Attempt",
    "IdempotencyError",
    "InProgress",
    "InvalidInput",
    "KeyReused",
    "Lease",
    "LeaseLost",
    "Problem",
    "TransactionError",
    "install",
    "leased",
    "once",
]
