"""The calls of the SQL functions, and their errors, in a form that suits every driver.

Every argument is given, by position. The statements are often not prepared, and filling in defaults
is a good part of planning one. JSON travels as text, whatever adapters the connection has, and each
parameter has a cast, because the drivers disagree about who chooses its type.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from .errors import IdempotencyError, InvalidInput, KeyReused, LeaseLost, sqlstate

Row = tuple[Any, ...]


class Call(NamedTuple):
    text: str
    """Has $1, $2 and so on, each once and in order."""
    values: tuple[object, ...] = ()
    schema: str | None = None
    """The quoted name of the function's schema. Without it, the search_path decides."""
    short: "Callable[[], Call | None] | None" = None
    """Makes the call to run instead, where the database has the short way."""

    @property
    def sql(self) -> str:
        """The statement for asyncpg, for libpq and for psycopg's RawCursor."""
        return _name_schema(self.text, self.schema)

    @property
    def percent_sql(self) -> str:
        """The statement for a cursor that takes %s."""
        schema = self.schema and self.schema.replace("%", "%%")
        return _name_schema(re.sub(r"\$\d+", "%s", self.text), schema)


def _name_schema(text: str, schema: str | None) -> str:
    return text.replace(" idem_", f" {schema}.idem_", 1) if schema else text


class Claim(NamedTuple):
    """The row that `begin` gives."""

    outcome: str
    response: str | None
    response_status: int | None
    response_body: bytes | None
    attempt: int = 1
    token: str = ""
    checkpoint: str | None = None
    role: str = "none"
    """The setting `role` at the time of the claim."""
    isolation: str = "read committed"

    @staticmethod
    def of(row: Row) -> "Claim":
        claim = Claim(*row)
        body = claim.response_body  # psycopg2 gives a memoryview.
        return claim if body is None else claim._replace(response_body=bytes(body))


# What a call without a lease reads. Each column costs the database time, even when it is null.
REPLAY_COLUMNS = "outcome, response::text, response_status, response_body"

CLAIM_COLUMNS = (
    f"{REPLAY_COLUMNS}, attempt, token::text, checkpoint::text, pg_catalog.current_setting('role'),"
    " pg_catalog.current_setting('transaction_isolation')"
)

NOTHING = Call("SELECT NULL")


def require_durations(**durations: object) -> None:
    for name, value in durations.items():
        if not isinstance(value, timedelta | None):
            raise TypeError(f"{name} must be a datetime.timedelta, not {value!r}.")


def begin(
    key: str,
    scope: str,
    request: str | None,
    *,
    ttl: timedelta | None,
    wait: timedelta | None,
    lease: timedelta | None = None,
    request_body: bytes | None = None,
) -> Call:
    columns = REPLAY_COLUMNS if lease is None else CLAIM_COLUMNS
    return Call(
        f"SELECT {columns} FROM idem_begin($1::text, $2::text::jsonb, $3::text, $4::interval,"
        " $5::interval, $6::interval, $7::bytea, NULL)",
        (key, request, scope, ttl, wait, lease, request_body),
    )


def finish(
    key: str,
    scope: str,
    response: str | None,
    *,
    status: int | None = None,
    body: bytes | None = None,
    token: str | None = None,
) -> Call:
    # Nothing reads the row, which repeats the response, and a call in FROM takes longer to plan.
    return Call(
        "SELECT idem_finish($1::text, $2::text::jsonb, $3::text, $4::integer, $5::bytea,"
        " $6::text::uuid) IS NULL",
        (key, response, scope, status, body, token),
    )


def checkpoint(key: str, scope: str, progress: str | None, lease: timedelta, token: str) -> Call:
    return Call(
        "SELECT idem_checkpoint($1::text, $2::text::jsonb, $3::text, $4::interval,"
        " $5::text::uuid)::text",
        (key, progress, scope, lease, token),
    )


def as_role(call: Call, role: str, impatient: bool = False) -> Call:
    """Run a call as the role that took the lease, since SET LOCAL ROLE may have come after it.

    The application's role is put back for deferred triggers. Each OFFSET keeps the order. An
    impatient call fails with 55P03 instead of waiting for a lock, and needs its own transaction.
    """
    function = call.text[call.text.index(" idem_") :]
    timeout = ", pg_catalog.set_config('lock_timeout', '100ms', true)" if impatient else ""
    return Call(
        "SELECT pg_catalog.set_config('role', role, true) FROM"
        f" (SELECT role,{function} FROM"
        f" (SELECT role, pg_catalog.set_config('role', ${len(call.values) + 1}::text, true) FROM"
        f" (SELECT pg_catalog.current_setting('role') AS role{timeout} OFFSET 0) AS before"
        " OFFSET 0) AS changed OFFSET 0) AS called",
        (*call.values, role),
    )


def release(key: str, scope: str, token: str) -> Call:
    return Call("SELECT idem_release($1::text, $2::text, $3::text::uuid)", (key, scope, token))


def lookup(key: str, scope: str) -> Call:
    return Call(
        f"SELECT {CLAIM_COLUMNS}, expires_at FROM idem_lookup($1::text, $2::text)", (key, scope)
    )


def standing(key: str, scope: str) -> Call:
    """A lookup that leaves the response, which may be large, on the server."""
    return Call(
        "SELECT outcome, attempt, checkpoint::text FROM idem_lookup($1::text, $2::text)",
        (key, scope),
    )


def abandoned(pattern: str, limit: int) -> Call:
    # The test of expires_at lets the server use an index.
    return Call(
        "SELECT pg_catalog.json_agg(ARRAY[scope, key])::text FROM (SELECT scope, key FROM"
        " idempotency.keys WHERE expires_at IS NULL AND status = 'abandoned' AND checkpoint @>"
        " $1::text::jsonb ORDER BY lease_expires_at LIMIT $2::bigint) AS oldest",
        (pattern, limit),
    )


def recover(key: str, scope: str, lease: timedelta) -> Call:
    return Call(
        f"SELECT {CLAIM_COLUMNS} FROM idem_recover($1::text, $2::text, $3::interval)",
        (key, scope, lease),
    )


# Only the owner of the view is trusted, since any role may have a function of this name.
FIND_SCHEMA = Call("""
    SELECT (SELECT p.pronamespace::pg_catalog.regnamespace::text
            FROM pg_catalog.pg_proc AS p
            JOIN pg_catalog.pg_class AS c ON c.relowner = p.proowner
            JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
            WHERE p.proname = 'idem_begin' AND n.nspname = 'idempotency' AND c.relname = 'keys'
            ORDER BY p.oid LIMIT 1)""")

schemas: dict[Hashable, str | None] = {}
"""What FIND_SCHEMA gave for each database."""

_HAS_SHORT_WAY = Call("""
    SELECT EXISTS (SELECT FROM pg_catalog.pg_proc AS p
                   JOIN pg_catalog.pg_namespace AS n ON n.oid = p.pronamespace
                   WHERE p.proname = 'short_begin' AND n.nspname = 'idempotency'
                     AND pg_catalog.has_schema_privilege(n.oid, 'USAGE'))
       AND pg_catalog.getdatabaseencoding() = 'UTF8'
       AND pg_catalog.current_setting('citus.version', true) IS NULL""")

_short_ways: dict[Hashable, bool] = {}


def qualified(call: Call, database: Hashable, fetch: Callable[[Call], Row]) -> Call:
    """Make a call independent of the search_path. `fetch` is used once for each `database`."""
    schema = schemas.get(database)
    if schema is None:
        [schema] = fetch(FIND_SCHEMA)
        schemas[database] = schema
    if call.short and schema:
        has_short_way = _short_ways.get(database)
        if has_short_way is None:
            has_short_way = _short_ways[database] = fetch(_HAS_SHORT_WAY)[0]
        if has_short_way and (short := call.short()):
            return short
    return call._replace(schema=schema)


@contextmanager
def typed_errors() -> Iterator[None]:
    """Goes around one of the calls above, and never around the application's statements."""
    try:
        yield
    except IdempotencyError:
        raise
    except Exception as error:
        code = sqlstate(error)
        if code == "ID001":
            raise KeyReused(_message(error)) from error
        if code == "ID003":
            raise LeaseLost(_message(error)) from error
        if code in ("42883", "3F000"):
            schemas.clear()  # The functions may have been installed again, elsewhere.
            _short_ways.clear()
            raise IdempotencyError(
                "The database has no idem_ functions. In Django, add"
                ' "idempotency_pg.django" to INSTALLED_APPS and migrate. Elsewhere, call'
                " idempotency_pg.install() once."
            ) from error
        raise


@contextmanager
def job_errors() -> Iterator[None]:
    """Like `typed_errors`, and tells a queue which failures no retry can cure."""
    try:
        with typed_errors():
            yield
    except Exception as error:
        code = sqlstate(error) or ""
        if code.startswith("22") or code == "54000" or isinstance(error, UnicodeEncodeError):
            raise InvalidInput(_message(error)) from error
        raise


def _message(error: BaseException) -> str:
    """SQLAlchemy's own message would quote the parameters: the request and the token."""
    return str(getattr(error, "orig", error))
