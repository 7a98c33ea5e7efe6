from datetime import timedelta

# Routes like /orders, with other options.
VARIANTS = {
    "optional": {"required": False},
    "renamed": {"header": "X-Request-Key"},
    "small": {"max_body": 20},
    "documented": {"documentation_url": "/docs/idempotency"},
    "brief": {"ttl": timedelta(milliseconds=200)},
}
PATIENT = {"wait": timedelta(minutes=2)}


def stripe_error(problem):
    return {"error": {"type": "idempotency_error", "code": problem.type, "message": problem.detail}}


def has_no_errors(answer):
    return b"errors" not in answer.body


def reading_options(member):
    """Routes like /orders. `member(name)` makes a function that reads it from a request's JSON."""
    return {
        "webhook": {"key": member("id"), "ttl": timedelta(days=30)},
        "compared": {"request": member("amount")},
    }
