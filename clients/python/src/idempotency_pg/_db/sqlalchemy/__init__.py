"""Holds a SQLAlchemy session in a key's transaction, for FastAPI, Flask and jobs.

All of this is synchronous and imports no driver. An AsyncSession runs it in a greenlet.
"""

from . import hooks  # noqa: F401
from .connection import fetch
from .held import Current, HeldSession, as_current, is_held
from .sessions import AnySession, join, sync_session_of

__all__ = [
    "AnySession",
    "Current",
    "HeldSession",
    "as_current",
    "fetch",
    "is_held",
    "join",
    "sync_session_of",
]
