"""The middleware's options for each value of the variable MIDDLEWARE."""

import os
import sys
from datetime import timedelta

IS_ON = os.environ["MIDDLEWARE"] != "off"
POOL_SIZE, PATIENCE = 5, 180


def _print_outcome(outcome, it):
    sys.stdout.write(f"outcome {outcome} {it.key} {it.scope} {it.method} {it.path} {it.status}\n")
    sys.stdout.flush()


def middleware_options(path_of, member):
    """`member(name)` makes a function that reads it from a request's JSON."""
    modes = {
        "on": {
            "skip": lambda request: path_of(request) == "/skipped",
            "is_final": lambda answer: b"errors" not in answer.body,
            "on_outcome": _print_outcome,
        },
        "webhook": {"key": member("id"), "ttl": timedelta(days=30)},
        "strict": {"required": True, "request": member("amount"), "ttl": timedelta(seconds=1)},
    }
    return {
        "scope": lambda request: request.headers.get("X-User"),
        "lease": timedelta(seconds=2),
        **modes[os.environ["MIDDLEWARE"]],
    }
