"""Refusals."""

import json
from collections.abc import Callable, Mapping
from http.client import responses
from typing import Any

from .._log import logger
from .._options import Options
from .._sql import errors
from .._sql.errors import IdempotencyError, TransactionError
from .answer import Answer

_STATUSES = {
    "key-missing": 400,
    "key-invalid": 400,
    "body-invalid": 400,
    "in-progress": 409,
    "body-too-large": 413,
    "body-unsupported": 415,
    "key-reused": 422,
    "failed": 500,
    "interrupted": 500,
    "conflict": 503,
    "unavailable": 503,
}


class Problem(IdempotencyError):
    """A refusal, which is never stored. A guarded view may raise one to roll its work back."""

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        type: str = "about:blank",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, detail)
        self.status, self.detail, self.type = status, detail, type
        self.title = responses.get(status, "Error")
        self.headers = dict(headers or {})

    def __str__(self) -> str:
        return self.detail


def refusal(name: str, detail: str, headers: Mapping[str, str] | None = None) -> Problem:
    if (status := _STATUSES[name]) in (409, 503):
        headers = {"Retry-After": "1"}
    elif name == "interrupted":
        headers = {"Idempotent-Replayed": "true"}
    return Problem(status, detail, type=f"urn:idempotency:{name}", headers=headers)


def refuse(error: Exception, options: Options, to_response: Callable[[Answer], Any]) -> Any:
    """Return the response for an exception, or raise it again if it is the framework's."""
    if (problem := as_problem(error)) is None:
        raise error
    url, is_own = options["documentation_url"], problem.type.startswith("urn:idempotency:")
    if url and is_own and problem.status in (400, 422):
        problem.headers["Link"] = f'<{url}>; rel="describedby"; type="text/html"'
    if options["format_problem"]:
        return options["format_problem"](problem)
    members = {name: getattr(problem, name) for name in ("type", "title", "status", "detail")}
    headers = [("content-type", "application/problem+json"), *problem.headers.items()]
    return to_response(Answer.of(problem.status, headers, json.dumps(members).encode()))


def unavailable(error: BaseException) -> Problem:
    logger.error("The database is unavailable.", exc_info=error)
    return refusal("unavailable", "The database is unavailable. Retry with the same key.")


def as_problem(error: BaseException) -> Problem | None:
    """Return the refusal for an exception, or None to leave it to the framework."""
    if isinstance(error, Problem):
        return error
    # ID004 is the server's refusal of a COMMIT that the watch could not see coming.
    ended = any(errors.sqlstate(cause) == "ID004" for cause in errors.causes(error))
    if ended or type(error) in (IdempotencyError, TransactionError):
        logger.error("%s", error, exc_info=error)
        return refusal("failed", "The request failed. Retry it with the same key.")
    if errors.is_conflict(error):
        return refusal("conflict", "The request collided with another. Retry with the same key.")
    return unavailable(error) if errors.is_unavailable(error) else None
