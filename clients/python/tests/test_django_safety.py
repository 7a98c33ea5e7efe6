"""Set-ups and views that could separate the work from its key in Django, and the options."""

from contextlib import suppress
from datetime import timedelta
from importlib import import_module

import pytest
from django.contrib.auth import login
from django.contrib.auth.decorators import permission_required
from django.contrib.auth.models import AnonymousUser, User
from django.core import checks
from django.db import close_old_connections, connection, connections, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import include, path
from django.views import View
from rest_framework.decorators import api_view
from services.django_service import Work
from services.settings import DRIVER
from support import is_replay, refusal

from idempotency_pg._db import pipeline
from idempotency_pg.django import idempotent, lookup

pytestmark = pytest.mark.oldest


def guard(**options):
    return idempotent(**{"scope": lambda request: "s", **options})


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture
def order(key):
    return lambda request=None: HttpResponse(Work.objects.create(mark=key).id, status=201)


def test_django_has_the_driver_that_was_asked_for():
    assert connection.Database.__name__ == DRIVER


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize(
    "spell",
    [
        lambda insert: f"/* undo */ ROLLBACK; {insert}",
        lambda insert: f"SELECT 1; ROLLBACK; {insert}".encode(),
        lambda insert: import_module(f"{DRIVER}.sql").SQL(f"{insert}; COMMIT"),
    ],
    ids=["text", "bytes", "composed"],
)
def test_nothing_commits_with_an_end_of_the_transaction(serve, key, rows, spell, required):
    @guard(required=required)
    def view(request):
        with suppress(Exception):
            execute(spell(f"INSERT INTO work (mark) VALUES ('{key}')"))
        return HttpResponse()

    assert (refusal(serve(view)(has_key=required)), rows()) == ((500, "failed"), 0)


def test_a_rollback_on_the_drivers_connection_is_seen(serve, order, rows):
    @guard()
    def view(request):
        connection.connection.rollback()
        return order()

    assert refusal(serve(view)()) == (500, "failed")
    assert rows() == 0


@pytest.mark.edition
@pytest.mark.parametrize("setting", ["ROLE pg_read_all_stats", "search_path = pg_catalog"])
def test_a_view_may_change_its_role_and_its_path(serve, order, rows, setting):
    @guard()
    def view(request):
        response = order()
        execute(f"SET LOCAL {setting}")
        return response

    post = serve(view)
    assert (post().status_code, is_replay(post()), rows()) == (201, True, 1)


def test_the_pipeline_is_not_needed(serve, order, rows, monkeypatch):
    monkeypatch.setattr("psycopg.capabilities.has_pipeline", lambda check=False: False)
    monkeypatch.delattr(pipeline, "fetch")
    post = serve(guard()(order))
    assert (post().status_code, is_replay(post()), rows()) == (201, True, 1)


def test_the_isolation_level(serve, caplog):
    view = guard(isolation="serializable")(
        lambda request: HttpResponse(execute("SHOW transaction_isolation"))
    )
    if connection.settings_dict["ATOMIC_REQUESTS"]:
        assert refusal(serve(view)()) == (500, "failed")
        assert "non_atomic_requests" in caplog.text
        view = transaction.non_atomic_requests(view)
    assert serve(view)().content == b"serializable"


def test_the_isolation_level_gives_way_to_a_test_case(db, rf, order, key):
    request = rf.post("/", headers={"Idempotency-Key": key})
    assert guard(isolation="serializable")(order)(request).status_code == 201


@pytest.mark.parametrize(
    "option",
    [
        {"isolation": "serializable; COMMIT"},
        {"other_connections": "ignore"},
        {"on_outcome": "count"},
        {"lease": timedelta(0)},
        {"documentation_url": "/a>\r\nb"},
    ],
)
def test_a_bad_option_is_refused_at_once(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        guard(**option)


def test_the_system_checks(settings, monkeypatch):
    @guard(using="absent")
    def elsewhere(request):
        pass

    @api_view(["POST"])
    @guard(lease=timedelta(seconds=1))
    def leased(request):
        pass

    class Strict(View):
        @guard(isolation="serializable")
        def post(self, request):
            pass

    def found():
        ours = [m for m in checks.run_checks(tags=["urls"]) if __name__ in str(m.obj)]
        return sorted((m.id[-4:], m.obj.partition("<locals>.")[2]) for m in ours)

    views = elsewhere, leased, Strict.as_view(), transaction.non_atomic_requests(Strict.as_view())
    settings.ROOT_URLCONF = (path("", include([path("", view) for view in views])),)
    assert found() == [("W001", "elsewhere")]
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    assert found() == [("W001", "elsewhere"), ("W002", "Strict.post"), ("W002", "leased")]


@pytest.mark.parametrize("sets_cookie", [False, True])
def test_a_replay_has_only_the_cookie_that_the_view_sets(db, settings, key, sets_cookie):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.cache"
    settings.MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ]

    @guard()
    def sign_up(request):
        login(request, User.objects.create(username=key))
        response = HttpResponse()
        if sets_cookie:
            request.session.save()
            response.set_cookie(settings.SESSION_COOKIE_NAME, request.session.session_key)
        return response

    who = path("who", lambda request: HttpResponse(request.user.username))
    settings.ROOT_URLCONF = (path("", sign_up), who)
    first, retry = Client(), Client()
    replays = [is_replay(c.post("/", headers={"Idempotency-Key": key})) for c in (first, retry)]
    names = [client.get("/who").content.decode() for client in (first, retry)]
    assert (replays, names) == ([False, True], [key, key if sets_cookie else ""])


@pytest.mark.parametrize(("is_before", "status"), [(True, 403), (False, 201)])
def test_only_a_check_before_the_guard_stops_a_replay(serve, order, is_before, status):
    user = User(id=0, is_superuser=True)
    check = permission_required("auth.add_user", raise_exception=True)
    view = check(guard()(order)) if is_before else guard()(check(order))

    def as_user(request):
        request.user = user
        return view(request)

    post = serve(as_user)
    assert post().status_code == 201
    user.is_active = False
    assert post().status_code == status


@pytest.mark.parametrize("scope", [lambda r: str(r.user), lambda r: r.user.get_username()])
def test_an_anonymous_user_is_nobody(transactional_db, rf, order, key, caplog, scope):
    request = rf.post("/", headers={"Idempotency-Key": key})
    request.user = AnonymousUser()
    assert guard(scope=scope)(order)(request).status_code == 500
    assert "not authenticated" in caplog.text


def test_a_stale_connection_is_replaced_as_for_a_query(transactional_db, other, key, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_HEALTH_CHECKS", True)
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", None)
    connection.close()
    pid = execute("SELECT pg_backend_pid()")
    close_old_connections()
    other.execute("SELECT pg_terminate_backend(%s, 180000)", [pid])
    assert lookup(key, scope="s").status == "absent"
