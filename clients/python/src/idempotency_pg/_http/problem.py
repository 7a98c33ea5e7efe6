"""Refusals."""

import json
from collections.abc import Mapping
from http.client import responses

from .._sql.errors import IdempotencyError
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
