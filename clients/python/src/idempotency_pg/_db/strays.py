"""Writes that a view makes outside the key's transaction, which a retry would repeat."""

import logging

from .._http.options import Options
from .._sql.errors import TransactionError
from .._sql.statements import find_write

logger = logging.getLogger("idempotency_pg")


class Strays:
    """There is one for each route, so that it warns once."""

    def __init__(self, route: str, options: Options) -> None:
        self.route, self._policy = route, options.other_connections
        self._has_warned = False

    @property
    def is_watching(self) -> bool:
        return self._policy != "allow" and not self._has_warned

    def before_statement(self, sql: str, where: str, cure: str) -> None:
        """Warn of a write, or refuse it. `where` is like "on another session"."""
        if not self.is_watching or (write := find_write(sql)) is None:
            return
        message = (
            f"The view {self.route} ran {write} {where}. That write does not commit with the key,"
            f' so a retry can repeat it. {cure} If this is meant, pass other_connections="allow".'
        )
        if self._policy == "refuse":
            raise TransactionError(message)
        self._has_warned = True
        logger.warning("%s", message)
