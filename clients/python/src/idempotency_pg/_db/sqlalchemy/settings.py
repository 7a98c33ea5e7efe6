"""Settings that a request makes before its view, such as the tenant for row-level security.

A lease commits its claim and frees the connection, and the view would then run without them.
"""

import re
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine.default import DefaultExecutionContext

from ..._sql.errors import TransactionError

_SET = re.compile(r"\s*SET\s", re.IGNORECASE)

# A session on an engine has a new Connection for each transaction.
_statements: WeakKeyDictionary[Connection, set[str]] = WeakKeyDictionary()


# Flask authenticates before any of the guard's code runs, so this has to hear every statement.
@event.listens_for(Engine, "do_execute")
@event.listens_for(Engine, "do_execute_no_params")
def _before_statement(_cursor: object, sql: str, *rest: DefaultExecutionContext) -> None:
    context = rest[-1]
    is_setting = _SET.match(sql) or "set_config" in sql.lower()
    if is_setting and context:
        _statements.setdefault(context.root_connection, set()).add(sql)


def settings_of(connection: Connection) -> set[str]:
    return set(_statements.get(connection, ()))


def require_settings(connection: Connection, settings: set[str]) -> None:
    """See that a hook has made the settings again, in the session's next transaction."""
    if settings - settings_of(connection):
        raise TransactionError(
            "The session ran SET or set_config() before the view. A leased view has several"
            " transactions, so it would run without that setting. Make the setting in the"
            " session's after_begin event instead."
        )
