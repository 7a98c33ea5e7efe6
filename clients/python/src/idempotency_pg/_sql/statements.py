"""Telling from a query's text what it does, by the lexical rules of PostgreSQL."""

import re
from collections.abc import Iterator
from itertools import islice

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""
      (?P<comment> --[^\n\r]* )
    | (?P<block> /\* )
    | (?P<escaped> [Ee]' )
    | (?P<string> '[^']*'? )
    | (?P<dollars> \$(?:[{_LETTER}][{_LETTER}0-9]*)?\$ )
    | "[^"]*"? | [{_LETTER}][{_LETTER}0-9$]* | [;().]
    """,
    re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
# A string goes on after a doubled quote, and after a quote that a line break parts from the next.
_ESCAPE_OR_END = re.compile(
    r"\\.|''|'[ \t\f\v]*(?:--[^\n\r]*)?[\n\r](?:\s|--[^\n\r]*[\n\r])*'|(?P<end>')", re.DOTALL
)


def ends_transaction(sql: str) -> bool:
    """Whether any statement of the text commits, rolls back or prepares the transaction."""
    # Nearly every query is one statement, of which the first words are enough.
    for statement in _statements(sql) if ";" in sql else [list(islice(_tokens(sql), 4))]:
        first, *rest = [word.upper() for word in statement[:4]] or [""]
        if first in ("COMMIT", "END", "ABORT") or (first == "ROLLBACK" and "TO" not in rest[:2]):
            return True
        if first == "PREPARE" and rest[:1] == ["TRANSACTION"] and rest[1:2] not in (["AS"], ["("]):
            return True
    return False


def command(sql: str) -> str | None:
    """Return the first word in capitals, or None if the text has several statements."""
    if ";" in sql and len(list(islice(_statements(sql), 2))) > 1:
        return None
    return next((token.upper() for token in _tokens(sql) if token not in ("(", ";")), "")


def releases_advisory_lock(sql: str) -> bool:
    return "pg_advisory_unlock" in sql.lower() and any(
        token.lower().strip('"').startswith("pg_advisory_unlock") for token in _tokens(sql)
    )


def _statements(sql: str) -> Iterator[list[str]]:
    words: list[str] = []
    # The body of a function may hold semicolons between BEGIN ATOMIC and its END.
    in_body = False
    for token in _tokens(sql):
        if token == ";" and not in_body:
            if words:
                yield words
            words = []
            continue
        if words and words[0].upper() == "CREATE":
            pair = words[-1].upper(), token.upper()
            if pair == ("BEGIN", "ATOMIC"):
                outside = words.count("(") == words.count(")")
                in_body = outside and any(w.upper() in ("FUNCTION", "PROCEDURE") for w in words[:4])
            elif pair in ((";", "END"), ("ATOMIC", "END")):
                in_body = False
        words.append(token)
    if words:
        yield words


def _tokens(sql: str) -> Iterator[str]:
    """Yield the words, the quoted names and some punctuation, and no comment or constant."""
    position = 0
    while token := _TOKEN.search(sql, position):
        position = token.end()
        if token.lastgroup is None:
            yield token[0]
        elif token.lastgroup == "block":
            position = _end_of_comment(sql, position)
        elif token.lastgroup == "escaped":
            ends = (mark.end() for mark in _ESCAPE_OR_END.finditer(sql, position) if mark["end"])
            position = next(ends, len(sql))
        elif token.lastgroup == "dollars":
            end = sql.find(token[0], position)
            position = len(sql) if end < 0 else end + len(token[0])


def _end_of_comment(sql: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)
