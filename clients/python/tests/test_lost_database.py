"""A route's guard when the database goes away, under Django and on each driver of SQLAlchemy's."""

import os
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest
from django.db import Error, connection, transaction
from shops import DjangoShop, FastAPIShop, SessionShop
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from stacks import Stack
from support import refusal

pytestmark = pytest.mark.oldest


class OnDjango(DjangoShop):
    def __init__(self, request, key, cleanup):
        super().__init__(request, key)
        is_atomic = request.param == "ATOMIC_REQUESTS"
        # The connection outlives its request, so only the guard can drop it.
        chosen = {"ATOMIC_REQUESTS": is_atomic, "CONN_MAX_AGE": None}
        cleanup.enter_context(patch.dict(connection.settings_dict, chosen))

    def decorator(self, **options):
        guard = super().decorator(**options)
        if options.get("isolation"):
            return lambda view: transaction.non_atomic_requests(guard(view))
        return guard

    def connect_once_to(self, host):
        connection.close()
        with patch.dict(connection.settings_dict, HOST=host):
            assert self.execute("SELECT pg_is_in_recovery()")


class OnDriver(SessionShop):
    respond = FastAPIShop.respond

    def __init__(self, request, key, cleanup):
        self.key, self.stack = key, Stack(request.param, key, cleanup)
        self.engine = self.stack.engine()
        del self.stack.client.headers["Idempotency-Key"]

    def guard(self, view, **options):
        def handler(session):
            self.session = session
            return view()

        post = self.stack.serve(handler, lambda: Session(self.engine), **options)
        return lambda headers: post(headers=headers)

    def connect_once_to(self, host):
        hosts = [os.environ["PGHOST"], host]
        event.listen(self.engine, "do_connect", lambda *given: given[-1].update(host=hosts.pop()))


@pytest.fixture(
    params=["django", "ATOMIC_REQUESTS", "psycopg", "psycopg2", "psycopg_async", "asyncpg"]
)
def shop(request, other, key):
    kind = OnDjango if request.param in ("django", "ATOMIC_REQUESTS") else OnDriver
    with ExitStack() as cleanup:
        yield kind(request, key, cleanup)


@pytest.mark.edition
@pytest.mark.parametrize("has_key", [True, False])
@pytest.mark.parametrize("isolation", [None, "serializable"])
def test_a_connection_to_a_standby_is_dropped(shop, standby, key, rows, has_key, isolation):
    def view():
        return shop.respond({"id": shop.write()}, 201)

    post = shop.guard(view, required=False, isolation=isolation)
    headers = {"Idempotency-Key": key} if has_key else {}
    shop.connect_once_to(standby)
    assert refusal(post(headers)) == (503, "unavailable")
    assert (post(headers).status_code, rows()) == (201, 1)


@pytest.mark.parametrize("is_caught", [True, False])
def test_a_lost_connection_is_a_503(shop, other, key, state, is_caught):
    def view():
        pid = shop.execute("SELECT pg_backend_pid()")
        other.execute("SELECT pg_terminate_backend(%s, 180000)", [pid])
        with suppress(*[Error, DBAPIError] * is_caught):
            shop.write()
        return shop.respond({}, 400)

    sent = shop.guard(view)({"Idempotency-Key": key})
    assert (refusal(sent), state()) == ((503, "unavailable"), "absent")
