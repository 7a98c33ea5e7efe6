"""Installing an edition in a database."""

from importlib.resources import files

from .scripts import Target, run_script


def install(database: Target, *, schema: str | None = None) -> None:
    """Install the C extension if the server has it, and the portable edition otherwise.

    It upgrades an older portable edition if the role may, and leaves anything else as it is. The
    first call puts the functions into `schema`, which it creates if need be, or else into the
    last schema of the search_path in which the role may create.

    Given a URL or an Engine, it connects and commits. Given a connection or a session, such as
    Alembic's `op.get_bind()`, it leaves the commit to the caller.
    """
    if schema is not None and not (0 < len(schema.encode()) <= 63 and "\0" not in schema):
        raise ValueError(f"schema must be a name of 1 to 63 bytes, not {schema!r}.")
    script = files("idempotency_pg").joinpath("install.sql").read_text("utf-8").rstrip()
    # A DO block takes no parameters, and hex digits cannot end one of its quotes.
    name = (schema or "").encode().hex()
    run_script(database, script.replace("decode('', 'hex')", f"decode('{name}', 'hex')"))
