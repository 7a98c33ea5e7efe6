"""Refusals."""

import json
from collections.abc import Mapping
from http.client import responses

from .._log import logger
from .._sql.errors import (
    IdempotencyError,
    TransactionError,
    causes,
    is_conflict,
    is_unavailable,
    sqlstate,
)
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
        self.status = status
        self.detail = detail
        self.type = type
        self.title = responses.get(status, "Error")
        self.headers = dict(headers or {})

    def __str__(self) -> str:
        return self.detail


def refusal(name: str, detail: str) -> Problem:
    status = _STATUSES[name]
    headers = {"Retry-After": "1"} if status in (409, 503) else None
    return Problem(status, detail, type=f"urn:idempotency:{name}", headers=headers)


def problem_answer(problem: Problem) -> Answer:
    members = {name: getattr(problem, name) for name in ("type", "title", "status", "detail")}
    headers = [("content-type", "application/problem+json"), *problem.headers.items()]
    return Answer.of(problem.status, headers, json.dumps(members).encode())


def unavailable(error: BaseException) -> Problem:
    logger.error("The database is unavailable.", exc_info=error)
    return refusal("unavailable", "The database is unavailable. Retry with the same key.")


def as_problem(error: BaseException) -> Problem | None:
    """Return the refusal for an exception, or None to leave it to the framework."""
    if isinstance(error, Problem):
        return error
    # ID004 is the server's refusal of a COMMIT that the watch could not see coming.
    ended = any(sqlstate(cause) == "ID004" for cause in causes(error))
    if ended or type(error) in (IdempotencyError, TransactionError):
        logger.error("%s", error, exc_info=error)
        return refusal("failed", "The request failed. Retry it with the same key.")
    if is_conflict(error):
        return refusal("conflict", "The request collided with another. Retry with the same key.")
    return unavailable(error) if is_unavailable(error) else None
