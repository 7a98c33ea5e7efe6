"""The parts of a multipart/form-data body."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from .json_text import compact


class Part(NamedTuple):
    name: str
    file_name: str | None
    content_type: str
    content: bytes


def encode_parts(parts: Iterable[Part]) -> bytes:
    pieces = []
    # The order of code points is that of their UTF-8 bytes.
    for name, file_name, content_type, content in sorted(parts, key=lambda part: part.name):
        media_type = content_type.partition(";")[0].strip().lower() or "text/plain"
        pieces += [compact([name, file_name, media_type, len(content)]), content]
    return b"".join(pieces)


def parse_parts(body: bytes, boundary: bytes) -> list[Part] | None:
    """Return the parts, or None if the body is not well-formed."""
    parts: list[Part] = []
    headers: dict[bytes, bytes] = {}
    field, data = bytearray(), bytearray()

    def end_header() -> None:
        headers[bytes(field).lower()] = bytes(data)
        del field[:], data[:]

    def end_part() -> None:
        _, names = parse_options_header(headers.get(b"content-disposition"))
        name, file_name = (names.get(key) for key in (b"name", b"filename"))
        if name is None:
            raise ValueError("a part has no name")
        file = None if file_name is None else file_name.decode(errors="replace")
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        parts.append(Part(name.decode(errors="replace"), file, content_type, bytes(data)))
        headers.clear()
        data.clear()

    callbacks: Any = {
        "on_header_field": lambda chunk, start, end: field.extend(chunk[start:end]),
        "on_header_value": lambda chunk, start, end: data.extend(chunk[start:end]),
        "on_header_end": end_header,
        "on_part_data": lambda chunk, start, end: data.extend(chunk[start:end]),
        "on_part_end": end_part,
    }
    try:
        parser = MultipartParser(boundary, callbacks)
        # The parser takes no preamble.
        parser.write(body[max((b"\r\n" + body).find(b"\r\n--" + boundary), 0) :])
    except ValueError:
        return None
    return parts if parser.state == MultipartState.END and parts else None
