"""The guard for Flask views that use a SQLAlchemy session."""

from ._view import idempotent

__all__ = ["idempotent"]
