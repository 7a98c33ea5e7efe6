"""What a lease needs to know of FastAPI's responses."""

from fastapi import Response

from .._http.answer import Answer
from .._jobs.sqlalchemy import completer


async def as_answer(response: object) -> Answer:
    if not (isinstance(response, Response) and hasattr(response, "body")):
        raise TypeError(
            "lease.finish() and complete_abandoned() need a whole response, such as a JSONResponse."
            " A view may instead return any value without calling finish()."
        )
    headers = [[text.decode("latin-1") for text in header] for header in response.raw_headers]
    return Answer.of(response.status_code, headers, bytes(response.body))


complete_abandoned = completer(as_answer)
