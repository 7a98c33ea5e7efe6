"""The package's exceptions, and what the errors of every driver have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

# These refuse SERIALIZABLE on a standby. Their code is a common one, and their text is translated.
_STANDBY_ROUTINES = "call_enum_check_hook", "GetSerializableTransactionSnapshot"

# The errors without a code that mean a lost connection or a full pool, as (module, name).
_UNAVAILABLE = {
    ("psycopg", "OperationalError"),
    ("psycopg2", "OperationalError"),
    ("sqlalchemy.exc", "TimeoutError"),
}


class IdempotencyError(Exception):
    """The base of this package's exceptions."""


class KeyReused(IdempotencyError):
    """The key was used with another request. A retry will fail in the same way."""


class InvalidInput(IdempotencyError):
    """A key, a scope or a value cannot be stored. A retry will fail in the same way."""


class InProgress(IdempotencyError):
    """Another attempt has the key. Retry later to learn how it ended."""


class Interrupted(IdempotencyError):
    """An earlier attempt did work and left no result. The work is not repeated."""


class LeaseLost(IdempotencyError):
    """The lease ran out, and another attempt has taken the key over."""


class TransactionError(IdempotencyError):
    """A transaction was used in a way that would separate the work from its key."""


class Unavailable(Exception):
    """Stands for a passing failure to which the driver gives no code, or a misleading one."""

    sqlstate = "08006"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Django and SQLAlchemy both raise their own errors from the driver's."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def sqlstate(error: BaseException | None) -> str | None:
    """The server's code for an error of psycopg, psycopg2 or asyncpg, however it is wrapped."""
    codes = (getattr(each, name, None) for each in causes(error) for name in ("sqlstate", "pgcode"))
    return next((code for code in codes if code and isinstance(code, str)), None)


def is_conflict(error: BaseException) -> bool:
    """Whether it is a serialization failure or a deadlock."""
    return any(sqlstate(cause) in ("40001", "40P01") for cause in causes(error))


def is_unavailable(error: BaseException) -> bool:
    """Whether no connection could be had, or it was lost."""
    if any(getattr(cause, "connection_invalidated", False) for cause in causes(error)):
        return True
    if code := sqlstate(error):
        return code.startswith(("08", "57P", "53300"))
    kinds = (kind for cause in causes(error) for kind in type(cause).__mro__)
    return any((kind.__module__, kind.__name__) in _UNAVAILABLE for kind in kinds)


def is_transient(error: BaseException) -> bool:
    return is_conflict(error) or is_unavailable(error)


def is_violation(error: BaseException) -> bool:
    """A broken constraint is the application's own error, which it may answer as it likes."""
    return (sqlstate(error) or "").startswith("23")


def is_standby(error: BaseException) -> bool:
    """Whether it came from a standby, to which a pool may still be connected after a failover."""
    code = sqlstate(error)
    for cause in causes(error) if code == "0A000" else ():
        of_psycopg = getattr(getattr(cause, "diag", None), "source_function", None)
        if getattr(cause, "server_source_function", of_psycopg) in _STANDBY_ROUTINES:
            return True
    return code == "25006"


@contextmanager
def typed_errors() -> Iterator[None]:
    """Goes around a call of the package's, and never around the application's statements."""
    try:
        yield
    except Exception as error:
        code, message = sqlstate(error) or "", str(getattr(error, "orig", error))
        if code == "ID001":
            raise KeyReused(message) from error
        if code == "ID003":
            raise LeaseLost(message) from error
        if code.startswith("22") or code == "54000" or isinstance(error, UnicodeEncodeError):
            raise InvalidInput(message) from error
        if code in ("42883", "3F000"):
            raise IdempotencyError(
                "The database has no idem_ functions, or those of a version before 0.4.0. In"
                ' Django, add "idempotency_pg.django" to INSTALLED_APPS and migrate. Elsewhere,'
                " call idempotency_pg.install() once. The C edition is upgraded with ALTER"
                " EXTENSION idempotency UPDATE."
            ) from error
        raise
