"""Puts pay.py at the command of test_drivers.py."""

import json
import sys
from datetime import timedelta
from typing import Any
from uuid import uuid4

import psycopg
from psycopg.types.json import Json

from pay import pay


def obey(db: psycopg.Connection[Any], command: str, *arguments: str) -> str:
    if command == "pay":
        user, key, amount = arguments
        outcome, response = pay(db, user, key, int(amount))
        return f"{outcome}\t{json.dumps(response)}"
    if command == "autocommit":
        db.execute("SELECT idem_begin('autocommit')")
    elif command == "uncast":
        db.execute("SELECT idem_once('uncast', %s)", [Json({})])
    elif command == "cast":
        db.execute(
            "SELECT idem_once('cast', ttl => %s), idem_release('cast', token => %s)",
            [timedelta(hours=1), uuid4()],
        )
    return "done"


with psycopg.connect(autocommit=True) as connection:
    for line in sys.stdin:
        try:
            print(obey(connection, *line.rstrip("\n").split("\t")), flush=True)
        except psycopg.Error as error:
            print(f"error\t{error.sqlstate}", flush=True)
