"""A charge at an outside provider, which survives being killed at any line.

No transaction is open while the provider is called: connect with autocommit=True. A call can be
repeated, so each carries a key of its own, and the provider must remember those keys for longer
than a charge can stay abandoned.
"""

import hashlib
import json
import logging
from datetime import timedelta
from typing import Any
from urllib.request import Request, urlopen

import psycopg
from psycopg.types.json import Jsonb

Json = dict[str, Any]

# Longer than a call to the provider takes. Each checkpoint renews it.
LEASE = timedelta(seconds=30)
PROVIDER_TIMEOUT = timedelta(seconds=20)


def call_provider(provider: str, step: str, scope: str, key: str, body: Json) -> Json:
    # The same for every attempt, and different for every user and step.
    step_key = hashlib.sha256(json.dumps([scope, key, step]).encode()).hexdigest()
    headers = {"Idempotency-Key": step_key, "Content-Type": "application/json"}
    # Sorted, since jsonb reorders a checkpoint's members and a provider may compare bytes.
    request = Request(f"{provider}/{step}", json.dumps(body, sort_keys=True).encode(), headers)
    with urlopen(request, timeout=PROVIDER_TIMEOUT.total_seconds()) as response:
        return dict(json.load(response))


def charge(
    db: psycopg.Connection[Any], provider: str, user: str, key: str, request: Json
) -> tuple[str, Json | None]:
    """Return the outcome (new, replay or in_progress) and the response.

    The request is like {"card": "card_1", "amount": 100}. It is stored until the charge ends.
    """
    scope = f"charge:{user}"

    def save(progress: Json) -> None:
        db.execute(
            "SELECT idem_checkpoint(%s, %s, scope => %s, lease => %s, token => %s)",
            [key, Jsonb(progress), scope, LEASE, token],
        )

    def finish(response: Json) -> tuple[str, Json]:
        db.execute(
            "SELECT idem_finish(%s, %s, scope => %s, token => %s)",
            [key, Jsonb(response), scope, token],
        )
        return "new", response

    with db.transaction():
        [(outcome, response, token, progress)] = db.execute(
            "SELECT outcome, response, token, checkpoint"
            " FROM idem_begin(%s, %s, scope => %s, lease => %s)",
            [key, Jsonb(request), scope, LEASE],
        )
        if outcome != "new":
            return outcome, response
        if progress is None:
            # The extension keeps only a fingerprint, and complete_abandoned needs the request.
            progress = {"user": user, "request": request}
            save(progress)

    try:
        if "authorization" not in progress:
            authorization = call_provider(provider, "authorize", scope, key, request)
            if not authorization["approved"]:
                return finish({"error": "declined"})
            progress["authorization"] = authorization["id"]
            save(progress)

        body = {"authorization": progress["authorization"]}
        capture = call_provider(provider, "capture", scope, key, body)
        with db.transaction():
            [(charge_id,)] = db.execute(
                "INSERT INTO charges (user_id, amount, capture) VALUES (%s, %s, %s) RETURNING id",
                [user, request["amount"], capture["id"]],
            )
            return finish({"charge_id": charge_id})
    except Exception as error:
        if isinstance(error, psycopg.Error) and error.sqlstate == "ID003":
            # This attempt was slow and another has taken over. A retry learns how that one ends.
            return "in_progress", None
        # Spare the retry the wait for the lease's end. The checkpoint stays.
        db.execute("SELECT idem_release(%s, scope => %s, token => %s)", [key, scope, token])
        raise


def complete_abandoned(db: psycopg.Connection[Any], provider: str) -> None:
    """Finish the charges whose clients gave up. Run it every minute or so, on any number of hosts.

    Its role also needs GRANT SELECT ON idempotency.keys.
    """
    abandoned = db.execute(
        "SELECT key, checkpoint FROM idempotency.keys"
        " WHERE status = 'abandoned' AND scope LIKE 'charge:%'"
    ).fetchall()
    for key, progress in abandoned:
        try:
            charge(db, provider, progress["user"], key, progress["request"])
        except Exception:
            # One charge that keeps failing must not hold up the rest.
            logging.exception("could not complete the charge with key %r", key)
