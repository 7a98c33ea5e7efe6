"""What Django and Flask read from a WSGI server in the same way."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .body import check_sent_size


def read_stream(stream: Any, coding: str, max_body: int) -> bytes:
    body = bytearray()
    while chunk := stream.read(65536):
        body += chunk
        check_sent_size(len(body), coding, max_body)
    return bytes(body)


def sent_path(environ: Mapping[str, Any], decoded: str) -> bytes:
    # WSGI has only the decoded path, but servers add the target under these names.
    target: str = environ.get("RAW_URI") or environ.get("REQUEST_URI") or ""
    path = target.partition("?")[0].encode("latin-1")
    return path or quote(decoded, safe="/!$&'()*+,;=:@").encode()
