"""Installing an edition in a database."""

import re
from importlib.resources import files

from .scripts import Target, run_script


def install(database: Target, *, schema: str | None = None) -> None:
    """Install the C extension if the server has it, and the portable edition otherwise.

    It upgrades an older portable edition if the role may, and leaves anything else as it is. The
    first call puts the functions into `schema`, which it creates if need be, or else into the
    current schema.

    Given a URL or an Engine, it connects and commits. Given a connection or a session, such as
    Alembic's `op.get_bind()`, it leaves the commit to the caller.
    """
    if schema is not None and not (0 < len(schema.encode()) <= 63 and "\0" not in schema):
        raise ValueError(f"schema must be a name of 1 to 63 bytes, not {schema!r}.")
    package = files("idempotency_pg")
    portable = package.joinpath("portable.sql").read_text("utf-8")
    values = {
        "portable": portable,
        "version": re.findall(r"\d+\.\d+\.\d+", portable)[0],
        "schema": "NULL" if schema is None else _literal(schema),
    }
    script = package.joinpath("install.sql").read_text("utf-8").rstrip()
    run_script(database, re.sub(r"@(\w+)@", lambda name: values[name[1]], script))


def _literal(text: str) -> str:
    """A DO block takes no parameters, so nothing may be left that could end one of its quotes."""
    escaped = re.sub(r"[^\w -]", lambda character: f"\\U{ord(character[0]):08X}", text)
    return f"E'{escaped}'"
