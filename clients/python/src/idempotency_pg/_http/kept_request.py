"""The request of a leased route, as its checkpoint holds it."""

import json
from base64 import b64decode, b64encode
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from python_multipart.multipart import parse_options_header

from . import json_text
from .multipart import parse_parts


class KeptRequest(NamedTuple):
    """As much of a request as `complete_abandoned` will know. It has no other header."""

    method: str
    target: str
    """The path and the query, as they were sent."""
    content_type: str
    body: bytes

    def json(self) -> Any:
        charset = self._parameter(b"charset") or b"utf-8"
        return json.loads(json_text.decode(self.body, charset.decode("latin-1")))

    def form(self) -> dict[str, str]:
        """A form's fields, without its files. Of two with the same name, the last counts."""
        if boundary := self._parameter(b"boundary"):
            parts = parse_parts(self.body, boundary) or []
            fields = (part for part in parts if part.file_name is None)
            return {field.name: field.content.decode(errors="replace") for field in fields}
        return dict(parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True))

    def _parameter(self, name: bytes) -> bytes | None:
        return parse_options_header(self.content_type)[1].get(name)

    @staticmethod
    def of(saved: dict[str, str]) -> "KeptRequest":
        body = b64decode(saved["body"])
        return KeptRequest(saved["method"], saved["target"], saved["type"], body)

    def for_checkpoint(self) -> dict[str, str]:
        values = *self[:3], b64encode(self.body).decode()
        return dict(zip(("method", "target", "type", "body"), values, strict=True))
