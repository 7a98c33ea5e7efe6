"""The package's exceptions, and what the errors of every driver have in common."""

from collections.abc import Iterator


class IdempotencyError(Exception):
    """The base of this package's exceptions."""


class KeyReused(IdempotencyError):
    """The key was used with another request. A retry will fail in the same way."""


class InvalidInput(IdempotencyError):
    """A key, a scope or a value cannot be stored. A retry will fail in the same way."""


class InProgress(IdempotencyError):
    """Another attempt has the key. Retry later to learn how it ended."""


class LeaseLost(IdempotencyError):
    """The lease ran out, and another attempt has taken the key over."""


class TransactionError(IdempotencyError):
    """A transaction was used in a way that would separate the work from its key."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Django and SQLAlchemy both raise their own errors from the driver's."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def sqlstate(error: BaseException | None) -> str | None:
    """The server's code for an error of psycopg, psycopg2 or asyncpg, however it is wrapped."""
    for cause in causes(error):
        code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        if isinstance(code, str):
            return code
    return None
