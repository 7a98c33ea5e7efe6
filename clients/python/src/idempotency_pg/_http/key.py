"""Who sends a request, and with which key."""

import re
from contextlib import suppress
from typing import Any
from uuid import UUID

import http_sf

from .._options import UNSTORABLE
from .incoming import Incoming
from .problem import refusal

# A bare key has no comma, because that is how proxies and WSGI join repeated headers.
_BARE = re.compile(r"[!#-+\--~]*")

_NOBODY = re.compile(
    r"(?<![^:/|_-])(None|AnonymousUser|undefined)(?![^:/|_-])|(?<![^:/|])(null|NaN)(?![^:/|])"
    r"| object at 0x|\[object \w+\]"
)


async def read_key(incoming: Incoming) -> str | None:
    """Return None if the key is optional and absent."""
    find, name = incoming.options["key"], incoming.options["header"]
    if find:
        key = _checked(as_text(await incoming.ask(find), "key"))
    else:
        key = parse_key(incoming.header(name), name)
    if key is None and incoming.options["required"]:
        raise refusal("key-missing", "Send a key." if find else f"Send the header {name}.")
    return key


def parse_key(header: str | None, name: str) -> str | None:
    if header is None or _BARE.fullmatch(header := header.strip(" \t")):
        return _checked(header)
    if header.startswith('"'):
        with suppress(ValueError):
            item: Any = http_sf.parse(header.encode("ascii"), tltype="item")
            return _checked(str(item[0]))
    detail = f"Send one {name} of printable ASCII, quoted if it has a space, a comma or a quote."
    raise refusal("key-invalid", detail)


def _checked(key: str | None) -> str | None:
    if key is None or (key.strip() and not UNSTORABLE.search(key) and len(key.encode()) <= 1024):
        return key
    raise refusal("key-invalid", "A key has 1 to 1,024 characters and is not blank.")


def as_text(value: object, name: str) -> str | None:
    """An id counts as its text. Any other object's text might differ for a retry."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | UUID)):
        raise TypeError(f"{name} must return a str or an id, not {type(value).__name__}.")
    return None if value is None else str(value)


def names_nobody(scope: str | None) -> bool:
    """Whether any part of a scope was made from a missing user, or from an object's address."""
    return scope is None or bool(_NOBODY.search(scope))
