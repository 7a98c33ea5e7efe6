"""What a view does to the guard's transaction."""

from .._sql.errors import TransactionError, causes, sqlstate
from .._sql.statements import ends_transaction


def is_conflict(error: BaseException) -> bool:
    """Whether it is a serialization failure or a deadlock."""
    return any(sqlstate(cause) in ("40001", "40P01") for cause in causes(error))


def is_unavailable(error: BaseException) -> bool:
    """Whether the connection could not be made, or was lost."""
    if code := sqlstate(error):
        return code.startswith(("08", "57P", "53300"))
    return any(
        kind.__name__ == "OperationalError" and kind.__module__ in ("psycopg", "psycopg2")
        for cause in causes(error)
        for kind in type(cause).__mro__
    )


class Watch:
    """An adapter reports each of the view's statements and database errors here."""

    def __init__(self) -> None:
        self.first_error: BaseException | None = None
        self.transient_error: BaseException | None = None
        self.ended = False
        self._begun = False

    def before_statement(self, in_transaction: bool, sql: str) -> None:
        # The text catches the statement before it runs. The status catches a call on the driver's
        # own connection, after which the driver would silently begin a transaction with no key.
        self.check_status(in_transaction)
        self.ended |= ends_transaction(sql)
        self.require_not_ended()

    def check_status(self, in_transaction: bool) -> None:
        """`in_transaction` is false only if the driver knows the connection to be idle."""
        self.ended |= self._begun and not in_transaction
        self._begun |= bool(in_transaction)

    def require_not_ended(self) -> None:
        if self.ended:
            raise TransactionError(
                "The view ended the guard's transaction with a COMMIT or ROLLBACK of its own."
                " Leave both to the guard, and use a savepoint to undo part of the work."
            )

    def on_error(self, error: BaseException) -> None:
        self.first_error = self.first_error or error
        if is_conflict(error) or is_unavailable(error):
            self.transient_error = error
