"""JSON as the stored format has it."""

import json
import re
from typing import NoReturn

import webencodings

from .problem import refusal

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_STRING_OR_JUNK = re.compile(r"[^][{}:, \t\r\n0-9a-zE+.-]")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def compact(value: object) -> bytes:
    # Only an unpaired surrogate has no UTF-8 form, and this error handler writes it as JSON does.
    return _encode(value).encode("utf-8", "backslashreplace")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


# Numbers are not converted, since int() refuses one with thousands of digits.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant)


def decode(body: bytes, charset: str) -> str:
    """Return the text of a body, which must be valid JSON."""
    # Charsets have the web's meanings. To Python, "iso-8859-1" and "utf-16" mean something else.
    encoding = webencodings.lookup(charset)
    if encoding is None:
        raise refusal("body-unsupported", "The body's charset is not supported.")
    try:
        text: str = encoding.codec_info.decode(body)[0].removeprefix("\ufeff")
        _validate(text)
    except ValueError as error:
        raise refusal("body-invalid", f"The body is not valid JSON: {error}") from error
    return text


def _validate(text: str) -> None:
    try:
        _DECODER.decode(text)
    except RecursionError:
        # jsonb nests deeper than Python. It will judge the structure, once the strings are sound.
        position = 0
        while mark := _STRING_OR_JUNK.search(text, position):
            position = _DECODER.raw_decode(text, mark.start())[1]


def for_jsonb(text: str) -> str:
    """Encode each string a second time. This works on the text, so that numbers stay exact."""
    if "\\" not in text:
        return _STRING.sub(lambda string: f'"\\"{string[0][1:-1]}\\""', text)
    return _STRING.sub(lambda string: _encode(compact(json.loads(string[0])).decode()), text)
