"""Reading the key from its header."""

import re

from .options import Options
from .problem import refusal

# A string item of RFC 9651, with any parameters.
_CHARACTERS = r'[ !#-\[\]-~]*(?:\\["\\][ !#-\[\]-~]*)*'
_BARE_ITEM = "|".join(
    [
        r"-?[0-9]{1,12}\.[0-9]{1,3}",
        r"@?-?[0-9]{1,15}",
        f'"{_CHARACTERS}"',
        r"[A-Za-z*][-!#$%&'*+.^_`|~0-9A-Za-z:/]*",
        r":[A-Za-z0-9+/=]*:",
        r"\?[01]",
        r'%"(?:[ !#$&-~]|%[0-9a-f]{2})*"',
    ]
)
_QUOTED = re.compile(f'"({_CHARACTERS})"(?:; *[a-z*][-a-z0-9_.*]*(?:=(?:{_BARE_ITEM}))?)*')
# A bare key has no comma, because that is how proxies and WSGI join repeated headers.
_BARE = re.compile(r"[!#-+\--~]*")


def read_key(values: list[str], options: Options) -> str | None:
    """Return the key, given each value of its header, or None if it is optional and absent."""
    if not values:
        if options.required:
            raise refusal("key-missing", f"Send a key in the {options.header} header.")
        return None

    value = ",".join(values).strip(" \t")
    if quoted := _QUOTED.fullmatch(value):
        key = re.sub(r"\\(.)", r"\1", quoted[1]) if "\\" in value else quoted[1]
    elif _BARE.fullmatch(value):
        key = value
    else:
        key = None
    if key is None or len(values) > 1:
        raise refusal(
            "key-invalid",
            f"Send one {options.header} header in printable ASCII, and quote the key if it has a"
            " space, a comma or a quote.",
        )
    if not key.strip() or len(key) > 1024:
        raise refusal("key-invalid", "A key has 1 to 1,024 characters and is not blank.")
    return key
