"""What a lease needs to know of Flask's responses."""

from flask import current_app
from flask.typing import ResponseReturnValue

from .._http.answer import Answer
from .._jobs.sqlalchemy import completer


async def as_answer(value: ResponseReturnValue) -> Answer:
    """Needs no request, since complete_abandoned has only the application's context."""
    response = current_app.make_response(value)
    return Answer.of(response.status_code, response.headers, response.get_data())


complete_abandoned = completer(as_answer)
