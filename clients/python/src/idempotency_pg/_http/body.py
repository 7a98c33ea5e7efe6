"""Bounding and decompressing a request's body."""

import gzip
import io
import zlib
from typing import Any

import brotli

from .problem import refusal


def check_size(size: int, limit: int, coding: str = "") -> None:
    # Compression makes random bytes slightly longer.
    if size > limit + (1024 + limit // 100 if coding else 0):
        raise refusal("body-too-large", f"The body is larger than {limit:,} bytes.")


def read_stream(stream: Any, coding: str, limit: int) -> bytes:
    body = bytearray()
    while chunk := stream.read(65536):
        body += chunk
        check_size(len(body), limit, coding)
    return bytes(body)


def decompress(body: bytes, coding: str, limit: int) -> bytes:
    """Undo the Content-Encoding, without ever holding much more than `limit` bytes."""
    coding = coding.strip().lower() or "identity"
    if body and coding != "identity":
        if coding not in _DECOMPRESSORS:
            detail = "The content coding must be gzip, deflate or br."
            headers = {"Accept-Encoding": ", ".join(_DECOMPRESSORS)}
            raise refusal("body-unsupported", detail, headers)
        try:
            body = _DECOMPRESSORS[coding](body, limit + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error, brotli.error) as error:
            raise refusal("body-invalid", f"The body is not valid {coding}: {error}") from error
    check_size(len(body), limit)
    return body


def _gunzip(body: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)


def _inflate(body: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    return _whole(stream.decompress(body, most), stream.eof, most)


def _unbrotli(body: bytes, most: int) -> bytes:
    stream = brotli.Decompressor()
    return _whole(stream.process(body, output_buffer_limit=most), stream.is_finished(), most)


def _whole(output: bytes, ended: bool, most: int) -> bytes:
    if not ended and len(output) < most:
        raise EOFError("it ends too early")
    return output


_DECOMPRESSORS = {"gzip": _gunzip, "deflate": _inflate, "br": _unbrotli}
