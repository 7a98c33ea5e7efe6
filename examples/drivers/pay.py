"""A guarded payment with psycopg 3."""

from typing import Any

import psycopg
from psycopg.types.json import Jsonb


def pay(db: psycopg.Connection[Any], user: str, key: str, amount: int) -> tuple[str, Any]:
    """Return the outcome (new, replay, in_progress or mismatch) and the response.

    Connect with autocommit=True, so that transaction() commits rather than sets a savepoint.
    """
    scope = f"pay:{user}"
    try:
        with db.transaction():
            [(outcome, response)] = db.execute(
                "SELECT outcome, response FROM idem_begin(%s, %s, scope => %s)",
                [key, Jsonb({"amount": amount}), scope],
            )
            if outcome == "new":
                [(payment_id,)] = db.execute(
                    "INSERT INTO payments (user_id, amount) VALUES (%s, %s) RETURNING id",
                    [user, amount],
                )
                response = {"payment_id": str(payment_id)}
                db.execute("SELECT idem_finish(%s, %s, scope => %s)", [key, Jsonb(response), scope])
        return outcome, response
    except psycopg.Error as error:
        if error.sqlstate == "ID001":
            return "mismatch", None
        raise
