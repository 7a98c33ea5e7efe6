"""The short way of the portable edition, on which the database gets only a request's hash.

The fingerprint is computed here. docs/architecture.md specifies its bytes, which must equal the
database's.
"""

import json
import struct
from hashlib import sha256

# Within these limits the database refuses no JSON, and an event loop is not held for long. Past
# them, the database decides.
_MAX_LENGTH, _MAX_DEPTH, _MAX_DIGITS = 300_000, 64, 400


class _PastLimit(Exception):
    pass


def fingerprint(request: str | None, body: bytes) -> bytes | None:
    """Takes an HTTP request's, whose strings have no NUL and no unpaired surrogate."""
    if request is not None and len(request) > _MAX_LENGTH:
        return None
    try:
        encoded = b"-" if request is None else _encode(_DECODER.decode(request), 1)
    except (_PastLimit, RecursionError, ValueError):
        return None
    digest = sha256(encoded + _head(b"b", len(body)))
    digest.update(body)
    return digest.digest()


def _head(kind: bytes, count: int) -> bytes:
    return kind + count.to_bytes(4, "big")


def _encode(value: object, depth: int) -> bytes:
    if isinstance(value, bytes):  # A number, which the decoder has encoded.
        return value
    if isinstance(value, str):
        text = value.encode()
        return _head(b"s", len(text)) + text
    if not isinstance(value, list | tuple):
        return b"n" if value is None else b"t" if value else b"f"
    if depth > _MAX_DEPTH:
        raise _PastLimit
    if isinstance(value, list):
        return _head(b"a", len(value)) + b"".join([_encode(item, depth + 1) for item in value])

    # The last of two members with one name wins, but the database parses both. An encoded name
    # starts with its length, so it sorts rightly.
    members = {_encode(name, depth): _encode(item, depth + 1) for name, item in value}
    return _head(b"o", len(members)) + b"".join([name + members[name] for name in sorted(members)])


def _encode_number(text: str) -> bytes:
    mantissa, _, power = text.lower().partition("e")
    if len(text) > _MAX_DIGITS or abs(exponent := int(power or 0)) > _MAX_DIGITS:
        raise _PastLimit
    whole, _, fraction = mantissa.partition(".")
    significant = (whole + fraction).lstrip("-0")
    if not significant:
        return b"d" + bytes(6)

    # The digits go in groups of four, counted from the decimal point.
    before_point = len(significant) - len(fraction) + exponent
    digits = "0" * (-before_point % 4) + significant.rstrip("0")
    groups = [int(digits[i : i + 4].ljust(4, "0")) for i in range(0, len(digits), 4)]
    weight, sign = (before_point - 1) // 4, 0x4000 if text[0] == "-" else 0
    return struct.pack(f">c{3 + len(groups)}h", b"d", len(groups), weight, sign, *groups)


_DECODER = json.JSONDecoder(
    parse_int=_encode_number, parse_float=_encode_number, object_pairs_hook=tuple
)
