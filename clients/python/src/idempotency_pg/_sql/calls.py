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

    def sql(self, has_numbers: bool = True) -> str:
        """asyncpg, libpq and psycopg's RawCursor take $1. Any other cursor takes %s."""
        text, schema = self.text, self.schema
        if not has_numbers:
            text, schema = re.sub(r"\$\d+", "%s", text), schema and schema.replace("%", "%%")
        return text.replace(" idem_", f" {schema}.idem_", 1) if schema else text


class Claim(NamedTuple):
    """A key, and the row that `begin` gave for it. A request without a key has no token."""

    key: str
    scope: str
    outcome: str = "new"
    response: str | None = None
    response_status: int | None = None
    response_body: bytes | memoryview | None = None
    attempt: int = 1
    token: str | None = None
    checkpoint: str | None = None
    isolation: str = "read committed"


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
        key, scope, request, body, ttl, wait, lease, may_go_short, is_durable = self
        columns = CLAIM_COLUMNS if lease else REPLAY_COLUMNS
        if not is_durable:
            columns += ", pg_catalog.set_config('synchronous_commit', 'off', true)"

        def short() -> Call | None:
            if (digest := fingerprint(request, body or b"")) is None:
                return None  # The database must judge this request.
            name, last = ("short_lease", ", $6::interval") if lease else ("short_begin", "")
            return Call(
                f"SELECT {columns} FROM idempotency.{name}(current_user, $1::text, $2::bytea,"
                f" $3::text, $4::interval, $5::interval{last})",
                (key, digest, scope, ttl, wait, *filter(None, [lease])),
            )

        return Call(
            f"SELECT {columns} FROM idem_begin($1::text, $2::text::jsonb, $3::text,"
            " $4::interval, $5::interval, $6::interval, $7::bytea, NULL)",
            (key, request, scope, ttl, wait, lease, body),
            short=short if may_go_short else None,
        )


def finish(
    claim: Claim, response: str | None, status: int | None = None, body: bytes | None = None
) -> Call:
    # Nothing reads the row, which repeats the response, and a call in FROM takes longer to plan.
    return Call(
        "SELECT idem_finish($1::text, $2::text::jsonb, $3::text, $4::integer, $5::bytea,"
        " $6::text::uuid) IS NULL",
        (claim.key, response, claim.scope, status, body, claim.token),
    )


def checkpoint(claim: Claim, progress: str | None, lease: timedelta | None) -> Call:
    return Call(
        "SELECT idem_checkpoint($1::text, $2::text::jsonb, $3::text, $4::interval,"
        " $5::text::uuid)::text",
        (claim.key, progress, claim.scope, lease, claim.token),
    )


def extend(claim: Claim, ttl: timedelta) -> Call:
    text = "SELECT idem_extend($1::text, $2::interval, $3::text, $4::text::uuid) IS NULL"
    return Call(text, (claim.key, ttl, claim.scope, claim.token))


def spend(claim: Claim, force: bool = False) -> Call:
    return _by_owner("idem_spend", claim, f", {force}")


def forget(claim: Claim) -> Call:
    return _by_owner("idem_forget", claim)


def release(claim: Claim) -> Call:
    return _by_owner("idem_release", claim)


def _by_owner(function: str, claim: Claim, more: str = "") -> Call:
    text = f"SELECT {function}($1::text, $2::text, $3::text::uuid{more})"
    return Call(text, (claim.key, claim.scope, claim.token))


def impatient(call: Call, limit: str) -> Call:
    """Make a call that has a transaction to itself fail with 55P03 after waiting for a lock."""
    setting = f"SELECT pg_catalog.set_config('lock_timeout', '{limit}', true) OFFSET 0"
    return call._replace(text=f"{call.text} FROM ({setting}) AS setting")


def lookup(key: str, scope: str, columns: str = "outcome, attempt, checkpoint::text") -> Call:
    """By default it leaves the response, which may be large, on the server."""
    return Call(f"SELECT {columns} FROM idem_lookup($1::text, $2::text)", (key, scope))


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


def recover(key: str, scope: str) -> Call:
    """The lease that it takes is over at once, so that a lookup shows whether the key is spent."""
    text = f"SELECT {CLAIM_COLUMNS} FROM idem_recover($1::text, $2::text, '1 microsecond')"
    return Call(text, (key, scope))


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
