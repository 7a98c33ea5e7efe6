"""How a request becomes the arguments of idem_begin. Stored keys depend on every byte of it."""

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from python_multipart.multipart import parse_options_header

from . import json_text
from .kept_request import KeptRequest
from .multipart import Part, encode_parts, parse_parts

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_MEDIA_TYPE = re.compile(r"[a-z0-9][-a-z0-9!#$&^_]{0,126}/[a-z0-9][-a-z0-9!#$&^_.+]{0,126}")


class Target(NamedTuple):
    """The request's line, as it was sent."""

    method: str
    path: bytes
    query: bytes


class StoredRequest(NamedTuple):
    """A request in the stored format."""

    target: Target
    kept: KeptRequest | None
    """What a leased route knows of the request."""
    request: str | None
    request_body: bytes
    released_request_body: bytes | None = None
    """What the guard of version 0.1.0 passed, if that differs."""


def sent_path(environ: Mapping[str, Any], decoded: str) -> bytes:
    # WSGI has only the decoded path, but servers add the target under these names.
    target: str = environ.get("RAW_URI") or environ.get("REQUEST_URI") or ""
    path = target.partition("?")[0].encode("latin-1")
    return path or quote(decoded, safe="/!$&'()*+,;=:@").encode()


def read_request(target: Target, content_type: str, body: bytes) -> tuple[StoredRequest, bytes]:
    """Return the request, and the body for the view, in which JSON is plain UTF-8."""
    kept, media_type = _kept(target, content_type, body), content_type.partition(";")[0]
    media_type = media_type.strip(" \t").lower()
    if not (body and _MEDIA_TYPE.fullmatch(media_type)):
        return StoredRequest(
            target, kept, None, _head(target, False if body else None) + body
        ), body

    head, (_, parameters) = _head(target, media_type), parse_options_header(content_type)
    if is_json(media_type):
        text = json_text.decode(body, parameters.get(b"charset", b"utf-8").decode("latin-1"))
        return StoredRequest(target, kept, json_text.for_jsonb(text), head), text.encode()

    compared = body
    if media_type == FORM:
        compared = b"&".join(_fields(body))
    elif media_type == MULTIPART and parameters.get(b"boundary"):
        parts = parse_parts(body, parameters[b"boundary"])
        compared = encode_parts(parts) if parts else body
    released = None if compared == body else head + body
    return StoredRequest(target, kept, None, head + compared, released), body


def read_parsed_request(target: Target, parts: list[Part]) -> StoredRequest:
    """For a multipart body of which a framework has kept only the parts."""
    kept = None
    if all(part.file_name is None for part in parts):
        kept = _kept(target, FORM, urlencode([(p.name, p.content) for p in parts]).encode())
    return StoredRequest(target, kept, None, _head(target, MULTIPART) + encode_parts(parts))


def _kept(target: Target, content_type: str, body: bytes) -> KeptRequest:
    line = target.path + (b"?" + target.query if target.query else b"")
    return KeptRequest(target.method, line.decode("latin-1"), content_type, body)


def compared_by(stored: StoredRequest, *values: object) -> StoredRequest:
    """Compare a JSON value in place of the body, or with no value, nothing."""
    body = b"".join(json.dumps(value, allow_nan=False).encode() for value in values)
    return read_request(stored.target, "application/json", body)[0]._replace(kept=stored.kept)


def matches(path: str, patterns: Iterable[str]) -> bool:
    """A final slash does not count, since frameworks may serve both spellings."""
    return any(fnmatchcase(path.rstrip("/"), pattern.rstrip("/")) for pattern in patterns)


def is_json(media_type: str) -> bool:
    return media_type == "application/json" or media_type.endswith("+json")


def _head(target: Target, media_type: str | bool | None) -> bytes:
    query = [field.decode("latin-1") for field in _fields(target.query)]
    return json_text.compact([target.method, target.path.decode("latin-1"), media_type, query])


def _fields(text: bytes) -> list[bytes]:
    return sorted(text.split(b"&"), key=lambda field: field.partition(b"=")[0])
