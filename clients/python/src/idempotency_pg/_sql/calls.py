"""The calls of the SQL functions, in a form that suits every driver.

Every argument is given, by position. The statements are often not prepared, and filling in defaults
is a good part of planning one. JSON travels as text, whatever adapters the connection has, and each
parameter has a cast, because the drivers disagree about who chooses its type.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from .short_way import fingerprint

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
    isolation: str = "read committed"

    @staticmethod
    def of(row: Row) -> "Claim":
        claim = Claim(*row[: len(Claim._fields)])
        body = claim.response_body  # psycopg2 gives a memoryview.
        return claim if body is None else claim._replace(response_body=bytes(body))


# What a call without a lease reads. Each column costs the database time, even when it is null.
REPLAY_COLUMNS = "outcome, response::text, response_status, response_body"

CLAIM_COLUMNS = (
    f"{REPLAY_COLUMNS}, attempt, token::text, checkpoint::text,"
    " pg_catalog.current_setting('transaction_isolation')"
)

NOTHING = Call("SELECT NULL")

# Whether the transaction has written, and whether it keeps one snapshot to its end.
WRITTEN = Call(
    "SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL,"
    " pg_catalog.current_setting('transaction_isolation') NOT IN ('read committed',"
    " 'read uncommitted')"
)


def require_durations(**durations: object) -> None:
    for name, value in durations.items():
        if not isinstance(value, timedelta | None):
            raise TypeError(f"{name} must be a datetime.timedelta, not {value!r}.")


class Begin(NamedTuple):
    """The arguments of idem_begin."""

    key: str
    scope: str
    request: str | None
    request_body: bytes | None
    ttl: timedelta | None
    wait: timedelta | None
    lease: timedelta | None = None
    may_go_short: bool = False
    is_durable: bool = True
    """False spares the wait for the disk, for a lease whose loss would only fail its spend."""

    def call(self) -> Call:
        return Call(
            f"SELECT {self._columns()} FROM idem_begin($1::text, $2::text::jsonb, $3::text,"
            " $4::interval, $5::interval, $6::interval, $7::bytea, NULL)",
            (
                self.key,
                self.request,
                self.scope,
                self.ttl,
                self.wait,
                self.lease,
                self.request_body,
            ),
            short=self._short_call if self.may_go_short else None,
        )

    def _short_call(self) -> Call | None:
        digest = fingerprint(self.request, self.request_body or b"")
        if digest is None:
            return None  # The database must judge this request.
        name, lease = ("short_lease", ", $6::interval") if self.lease else ("short_begin", "")
        return Call(
            f"SELECT {self._columns()} FROM idempotency.{name}(current_user, $1::text, $2::bytea,"
            f" $3::text, $4::interval, $5::interval{lease})",
            (self.key, digest, self.scope, self.ttl, self.wait, *filter(None, [self.lease])),
        )

    def _columns(self) -> str:
        columns = CLAIM_COLUMNS if self.lease else REPLAY_COLUMNS
        lazily = ", pg_catalog.set_config('synchronous_commit', 'off', true)"
        return columns if self.is_durable else columns + lazily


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


def spend(key: str, scope: str, token: str, force: bool = False) -> Call:
    return Call(
        f"SELECT idem_spend($1::text, $2::text, $3::text::uuid, {force})", (key, scope, token)
    )


def forget(key: str, scope: str, token: str) -> Call:
    return Call("SELECT idem_forget($1::text, $2::text, $3::text::uuid)", (key, scope, token))


def extend(key: str, scope: str, ttl: timedelta, token: str) -> Call:
    return Call(
        "SELECT idem_extend($1::text, $2::interval, $3::text, $4::text::uuid) IS NULL",
        (key, ttl, scope, token),
    )


def impatient(call: Call, limit: str) -> Call:
    """Make a call that has a transaction to itself fail with 55P03 after waiting for a lock."""
    setting = f"SELECT pg_catalog.set_config('lock_timeout', '{limit}', true) OFFSET 0"
    return call._replace(text=f"{call.text} FROM ({setting}) AS setting")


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


def abandoned(pattern: str, limit: int, max_age: timedelta) -> Call:
    """Lists the keys that are young enough to complete, and those that are overdue."""
    # The test of expires_at lets the server use an index.
    listed = (
        "(SELECT pg_catalog.json_agg(ARRAY[scope, key])::text FROM (SELECT scope, key FROM found"
        " WHERE {} ORDER BY lease_expires_at{}) AS oldest)"
    )
    return Call(
        "WITH found AS (SELECT scope, key, lease_expires_at, created_at < pg_catalog.now() -"
        " $1::interval AS is_overdue FROM idempotency.keys WHERE expires_at IS NULL AND status ="
        " 'abandoned' AND checkpoint @> $2::text::jsonb) SELECT"
        f" {listed.format('NOT is_overdue', ' LIMIT $3::bigint')},"
        f" {listed.format('is_overdue', '')}",
        (max_age, pattern, limit),
    )


def recover(key: str, scope: str, lease: timedelta) -> Call:
    return Call(
        f"SELECT {CLAIM_COLUMNS} FROM idem_recover($1::text, $2::text, $3::interval)",
        (key, scope, lease),
    )


class Facts(NamedTuple):
    """What a process remembers of a database."""

    schema: str | None
    has_short_way: bool
    identity: str
    """Is the same for two connections only if they lead to the same database."""
    is_read_committed: bool
    """Whether that is the isolation level of a statement in autocommit mode."""


# Only the owner of the view is trusted, since any role may have a function of this name.
FACTS = Call("""
    SELECT (SELECT p.pronamespace::pg_catalog.regnamespace::text
            FROM pg_catalog.pg_proc AS p
            JOIN pg_catalog.pg_class AS c ON c.relowner = p.proowner
            JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
            WHERE p.proname = 'idem_begin' AND n.nspname = 'idempotency' AND c.relname = 'keys'
            ORDER BY p.oid LIMIT 1),
           (SELECT pg_catalog.count(*) = 2 FROM pg_catalog.pg_proc AS p
            JOIN pg_catalog.pg_namespace AS n ON n.oid = p.pronamespace
            WHERE p.proname IN ('short_begin', 'short_lease') AND n.nspname = 'idempotency'
              AND pg_catalog.has_schema_privilege(n.oid, 'USAGE'))
           AND pg_catalog.getdatabaseencoding() = 'UTF8'
           AND pg_catalog.current_setting('citus.version', true) IS NULL,
           pg_catalog.concat(EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), ' ',
                             pg_catalog.current_database()),
           pg_catalog.current_setting('default_transaction_isolation') = 'read committed'""")
