"""The package's one logger."""

import logging
from functools import cache

logger = logging.getLogger("idempotency_pg")


@cache
def warn_once(message: str) -> None:
    logger.warning("%s", message)
