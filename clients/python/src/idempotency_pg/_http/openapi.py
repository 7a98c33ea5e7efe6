"""What the guard adds to an operation of an OpenAPI document."""

from copy import deepcopy
from typing import Any

from .._options import Options

_REFUSALS = {
    400: "The idempotency key is missing or invalid, or the body cannot be read.",
    409: "A request with this idempotency key is in progress. Retry it later.",
    413: "The body is too large.",
    415: "The body's content coding or charset is not supported.",
    422: "The idempotency key was used for another request.",
    503: "The request was not carried out. Retry it with the same idempotency key.",
}


def key_parameter(options: Options) -> dict[str, Any]:
    return {
        "in": "header",
        "name": options["header"],
        "required": options["required"],
        "description": "Make a new key, such as a UUID, for each thing that you want done, and send"
        " it with every attempt. A retry gets the first response again.",
        "schema": {"type": "string", "minLength": 1},
    }


def refusals(options: Options) -> dict[int, dict[str, Any]]:
    """The responses by status. Their bodies are unknown if the application formats them."""
    types = {"type": "string", "title": "string", "status": "integer", "detail": "string"}
    properties = {name: {"type": kind} for name, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    content = {"application/problem+json": {"schema": schema}}
    body = {} if options["format_problem"] else {"content": content}
    return {status: {"description": text, **deepcopy(body)} for status, text in _REFUSALS.items()}
