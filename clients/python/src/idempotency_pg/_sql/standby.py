"""The errors of a standby, to which a pool may still be connected after a failover."""

from .errors import causes, sqlstate

# These refuse the level SERIALIZABLE there. Their code is a common one, and their text translated.
_ROUTINES = "call_enum_check_hook", "GetSerializableTransactionSnapshot"


def is_standby(error: BaseException) -> bool:
    code = sqlstate(error)
    return code == "25006" or (code == "0A000" and any(map(_is_about_level, causes(error))))


def _is_about_level(error: BaseException) -> bool:
    of_psycopg = getattr(getattr(error, "diag", None), "source_function", None)
    return getattr(error, "server_source_function", of_psycopg) in _ROUTINES
