"""Who sends a request, and with which key."""

import re
from collections.abc import Callable
from typing import Any
from uuid import UUID

import http_sf

from .options import Options
from .problem import refusal

# Calls a function among the options with the framework's request.
Ask = Callable[[Callable[..., Any]], Any]

# A bare key has no comma, because that is how proxies and WSGI join repeated headers.
_BARE = re.compile(r"[!#-+\--~]*")

_NOBODY = re.compile(
    r"(?<![^:/|_-])(None|AnonymousUser|undefined)(?![^:/|_-])|(?<![^:/|])(null|NaN)(?![^:/|])"
    r"| object at 0x|\[object \w+\]"
)


def read_key(header: list[str], options: Options, ask: Ask) -> str | None:
    """Return the key, given each value of its header, or None if it is optional and absent."""
    key = as_text(ask(options.key), "key") if options.key else _parse(header, options)
    if key is None and options.required:
        where = "the request" if options.key else f"the {options.header} header"
        raise refusal("key-missing", f"Send a key in {where}.")
    is_text = key is None or not re.search(r"[\0\ud800-\udfff]", key)
    if key is not None and not (is_text and key.strip() and len(key.encode()) <= 1024):
        raise refusal("key-invalid", "A key has 1 to 1,024 characters and is not blank.")
    return key


def _parse(header: list[str], options: Options) -> str | None:
    if not header:
        return None
    value = header[0].strip(" \t")
    try:
        if len(header) == 1 and _BARE.fullmatch(value):
            return value
        if len(header) == 1 and value.startswith('"'):
            item: Any = http_sf.parse(value.encode("ascii"), tltype="item")
            return str(item[0])
    except ValueError:
        pass
    raise refusal(
        "key-invalid",
        f"Send one {options.header} header in printable ASCII, and quote the key if it has a space,"
        " a comma or a quote.",
    )


def as_text(value: object, name: str) -> str | None:
    """An id counts as its text. Any other object's text might differ for a retry."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | UUID)):
        raise TypeError(f"{name} must return a str or an id, not {type(value).__name__}.")
    return None if value is None else str(value)


def names_nobody(scope: str | None) -> bool:
    """Whether any part of a scope was made from a missing user, or from an object's address."""
    return scope is None or bool(_NOBODY.search(scope))
