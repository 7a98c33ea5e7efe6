"""The shared suite's routes on SQLAlchemy, which the FastAPI and the Flask service both serve."""

import contextvars
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from either import Base, Work
from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import Mapped, Session, mapped_column

from idempotency_pg import Problem, apart, provider_key

from .common import PATIENT, VARIANTS, has_no_errors, reading_options

URL = "postgresql+psycopg://"

# The options of each engine.
ENGINES = {
    "main": {"pool_size": 30},
    "unreachable": {"connect_args": {"host": os.path.dirname(__file__)}},
    "small": {"pool_size": 1, "max_overflow": 0, "pool_timeout": 1},
}


class Taken(Base):
    __tablename__ = "taken"
    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class Call:
    """A request, and the response that its handler shapes."""

    session: Session
    mark: str
    path: dict
    query: dict
    body: bytes
    is_async: bool = False
    status: int = 201
    headers: list = field(default_factory=list)

    def write(self, suffix="", session=None):
        session = session or self.session
        session.add(work := Work(mark=self.mark + suffix))
        session.flush()
        return {"id": work.id}

    def count(self, suffix=""):
        return self.session.scalar(select(func.count()).where(Work.mark == self.mark + suffix))

    def pause(self):
        if self.is_async:
            self.session.execute(text("SELECT pg_sleep(0.02)"))
        else:
            time.sleep(0.02)

    def soon(self, function):
        """Runs it in the view's context, as a stray task would be, once the session is closed."""
        self.session.info["late"] = contextvars.copy_context(), function


def count(call):
    call.status = 200
    return call.count()


def orders(call):
    result = call.write()
    call.session.commit()
    call.status = int(call.path.get("status", 201))
    if "retry" in call.query:
        call.headers.append(("Retry-After", "5"))
    return result


def all_bytes(call):
    call.write()
    call.status, call.headers = 303, [("Set-Cookie", "b=1"), ("Set-Cookie", "a=2")]
    return bytes(range(256))


def slow(call):
    result = orders(call)
    while not call.count("-go"):
        call.pause()
    return result


def throw(call):
    orders(call)
    raise RuntimeError


def problem(call):
    orders(call)
    raise Problem(400, "No.")


def caught(call):
    result, call.status = call.write(), int(call.path["status"])
    with suppress(IntegrityError):
        call.session.add(Taken(id=1))
        call.session.commit()
    return result


def conflict(call):
    result = call.write()
    with suppress(*[DBAPIError] * ("caught" in call.query)):
        call.session.execute(select(func.fail(call.path["code"])))
    call.status = 400
    return result


def end(call):
    result = orders(call)
    with suppress(Exception):
        call.session.execute(text(call.path["word"]))
    with suppress(Exception):
        orders(call)
    return result


def run(call):
    result = call.write()
    with suppress(Exception):
        connection = call.session.connection()
        connection.exec_driver_sql(call.body.decode(), execution_options={"no_parameters": True})
    return result


def late(call):
    engine = call.session.get_bind()

    def write_late():
        with suppress(Exception):
            call.write("-late")
            call.session.commit()
        with Session(engine) as other:
            call.write("-tried", other)
            other.commit()

    result = orders(call)
    call.soon(write_late)
    return result if call.path["how"] == "return" else throw(call)


def nested(call):
    result = orders(call)
    with suppress(IntegrityError), call.session.begin_nested():
        call.write("-undone")
        call.session.add(Taken(id=1))
    with call.session.begin():
        call.write("-kept")
    return result


def header(call):
    call.headers += [("Location", "/orders/1"), ("Cache-Control", "no-store")]
    return orders(call)


def starved(call):
    result = orders(call)
    call.session.get_bind().connect()
    return result


def elsewhere(call):
    result = orders(call)
    with call.session.get_bind().begin() as other:
        other.exec_driver_sql(call.body.decode(), execution_options={"no_parameters": True})
    return result


def graphql(call):
    orders(call)
    call.status = 200
    return call.body


def add_routes(guarded, as_stripe, member):
    """`guarded` takes a path in FastAPI's spelling, a handler, an engine's name and options."""
    guarded("/orders/{rest:path}", orders)
    guarded("/status/{status}", orders)
    guarded("/bytes", all_bytes)
    guarded("/end/{word}", end)
    guarded("/late/{how}", late)
    for handler in throw, problem, nested, header, run:
        guarded(f"/{handler.__name__}", handler)
    guarded("/starved", starved, "small")
    guarded("/patient", slow, **PATIENT)
    guarded("/optional/caught/{status}", caught, required=False)
    guarded("/elsewhere", elsewhere)
    guarded("/elsewhere/apart", apart()(elsewhere))
    guarded("/graphql", graphql, is_final=has_no_errors)
    guarded("/provider-key", lambda call: orders(call) and provider_key("charge"))
    for name, options in (VARIANTS | reading_options(member)).items():
        guarded(f"/{name}", orders, **options)
    for prefix, format_problem in ("", None), ("/stripe", as_stripe):
        guarded(f"{prefix}/orders", orders, format_problem=format_problem)
        guarded(f"{prefix}/slow", slow, format_problem=format_problem)
        guarded(f"{prefix}/caught/{{status}}", caught, format_problem=format_problem)
        guarded(f"{prefix}/conflict/{{code}}", conflict, format_problem=format_problem)
        guarded(f"{prefix}/unreachable", orders, "unreachable", format_problem=format_problem)
