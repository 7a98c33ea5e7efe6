"""What is particular to Django. The shared suite covers the rest."""

from contextlib import suppress
from datetime import timedelta
from io import BytesIO, StringIO

import pytest
from django.core.management import call_command
from django.db import DataError, IntegrityError, connection, transaction
from django.http import FileResponse, HttpResponse, JsonResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import SimpleTemplateResponse
from django.test import SimpleTestCase, TestCase
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.csrf import csrf_protect
from services.django_service import Taken, Work
from support import is_replay, refusal, upload

from idempotency_pg import TransactionError
from idempotency_pg.django import idempotent, leased, once
from idempotency_pg.django.testing import ForgetKeysMixin

pytestmark = [pytest.mark.edition, pytest.mark.oldest]

guard = idempotent(scope=lambda request: "s")
HOUR = timedelta(hours=1)
JSON = "application/json"


@pytest.fixture
def order(key):
    return lambda request=None: JsonResponse({"id": Work.objects.create(mark=key).id}, status=201)


def test_on_commit_runs_once_after_the_real_commit(serve, order, rows, state):
    seen = []

    @guard
    def view(request):
        transaction.on_commit(lambda: seen.append((rows(), state())))
        return order()

    post = serve(view)
    assert [is_replay(post()) for _ in range(2)] == [False, True]
    assert seen == [(1, "completed")]


def test_an_error_in_on_commit_is_not_a_failure_to_commit(serve, order, rows):
    @guard
    def view(request):
        transaction.on_commit(lambda: connection.cursor().execute("SELECT 1 / 0"))
        return order()

    post = serve(view)
    with pytest.raises(DataError):
        post()
    assert (is_replay(post()), rows()) == (True, 1)


@pytest.mark.parametrize(("status", "stored"), [(400, True), (503, False)])
def test_a_caught_integrity_error_undoes_the_work(serve, order, rows, status, stored):
    seen = []

    @guard
    def view(request):
        order()
        transaction.on_commit(lambda: seen.append("committed"))
        with suppress(IntegrityError):
            Taken.objects.create(id=1)
        return HttpResponse("taken", status=status)

    post = serve(view)
    first, retry = post(), post()
    assert (first.status_code, retry.status_code, retry.content) == (status, status, b"taken")
    assert (is_replay(retry), rows(), seen) == (stored, 0, [])


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("INSERT INTO taken VALUES (1)", "taken_pkey"),
        ("rollback and chain", "COMMIT or ROLLBACK of its own"),
        ("/* hidden */ COMMIT", "COMMIT or ROLLBACK of its own"),
        ("SELECT 1; ROLLBACK", "COMMIT or ROLLBACK of its own"),
    ],
)
def test_a_success_without_its_work_is_logged(serve, order, key, rows, state, caplog, sql, cause):
    @guard
    def view(request):
        response = order()
        for statement in sql, f"INSERT INTO work (mark) VALUES ('{key}')":
            with suppress(Exception), connection.cursor() as cursor:
                cursor.execute(statement)
        return response

    assert refusal(serve(view)()) == (500, "failed")
    assert cause in caplog.text
    assert (rows(), state()) == (0, "absent")


async def chunks():
    yield b"a"
    yield b"b"


@pytest.mark.parametrize(
    "respond",
    [
        lambda: StreamingHttpResponse(iter(["a", "b"])),
        lambda: StreamingHttpResponse(chunks()),
        lambda: FileResponse(BytesIO(b"ab")),
        lambda: SimpleTemplateResponse(engines["django"].from_string("a{{ x }}"), {"x": "b"}),
    ],
)
def test_a_lazy_response_is_stored(serve, settings, respond):
    settings.TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
    post = serve(guard(lambda request: respond()))
    first, retry = post(), post()
    assert (first.getvalue(), retry.getvalue(), is_replay(retry)) == (b"ab", b"ab", True)


def test_a_first_204_has_no_body_either(transactional_db, rf, key):
    # Django's test client would drop the body, but a server sends it.
    view = guard(lambda request: JsonResponse({}, status=204))
    assert view(rf.post("/", headers={"Idempotency-Key": key})).content == b""


def test_cookies_replay_as_they_were_set(serve):
    @guard
    def view(request):
        response = HttpResponse()
        response.set_cookie("session", 'a "b"', max_age=5, httponly=True, samesite="Lax")
        return response

    post = serve(view)
    assert post().cookies.output() == post().cookies.output() != ""


def test_a_redacted_key_replays(serve, order, other, key):
    post = serve(guard(order))
    post()
    other.execute("""SELECT idem_redact('s', %s, '{"erased": true}')""", [key])
    retry = post()
    assert (retry.status_code, retry.content, is_replay(retry)) == (201, b"", True)


def test_an_upload_compares_alike_whether_or_not_the_csrf_check_parsed_it(serve):
    view = guard(lambda request: HttpResponse(request.FILES["file"].read()))
    assert serve(csrf_protect(view))(upload()).content == b"\0file"
    assert is_replay(serve(view)(upload()))
    assert refusal(serve(csrf_protect(view))(upload(b"other"))) == (422, "key-reused")


def test_a_consumed_body_is_not_taken_for_empty(serve, order, caplog):
    post = serve(lambda request: request.read() and guard(order)(request))
    assert refusal(post("text", "text/plain")) == (500, "failed")
    assert "request.body" in caplog.text


def test_a_chunked_body_is_refused_if_the_server_cannot_give_it(serve, order):
    post = serve(guard(order))
    assert post(CONTENT_LENGTH="", headers={"Transfer-Encoding": "chunked"}).status_code == 411


def test_class_based_views_are_guarded_except_for_get(serve, order):
    class Orders(View):
        @guard
        def post(self, request):
            return order()

    @method_decorator(guard, name="dispatch")
    class Dispatched(View):
        def get(self, request):
            return order()

        post = get

    assert not is_replay(serve(Orders.as_view())())
    assert is_replay(serve(Dispatched.as_view())())
    assert not is_replay(serve(Dispatched.as_view())(method="get"))


@pytest.mark.parametrize(
    ("core", "status"), [('"\\u0000"', 201), ("1 2", 400), ('"\\x"', 400), ('"', 400), ("\0", 400)]
)
def test_json_may_be_nested_deeper_than_python_parses(serve, order, core, status):
    assert serve(guard(order))("[" * 2000 + core + "]" * 2000, JSON).status_code == status


def test_a_scope_must_be_text(serve, order):
    with pytest.raises(TypeError, match="scope must return a str, not NoneType"):
        serve(idempotent(scope=lambda request: None)(order))()


def test_misuse_is_refused_at_once():
    async def view(request):
        pass

    with pytest.raises(TypeError, match="synchronous"):
        guard(view)
    with pytest.raises(TypeError, match="timedelta"):
        idempotent(scope=str, ttl=60)


def test_a_lease_is_refused_in_a_request_that_is_atomic(serve, key, state):
    def view(request):
        with leased(key, scope="s", lease=HOUR):
            return HttpResponse(state())

    if connection.settings_dict["ATOMIC_REQUESTS"]:
        with pytest.raises(TransactionError, match="non_atomic_requests"):
            serve(view)()
        view = transaction.non_atomic_requests(view)
    assert serve(view)().content == b"in_progress"


def test_once_is_an_atomic_block(transactional_db, order, key, rows):
    seen = []
    for _ in range(2):
        with once(key, scope="s"):
            order()
            transaction.on_commit(lambda: seen.append(rows()))
    assert (seen, rows()) == ([1], 1)


def test_once_does_not_hide_a_swallowed_error(transactional_db, key, state):
    broken = pytest.raises(transaction.TransactionManagementError)
    with broken, once(key, scope="s"), suppress(IntegrityError):
        Taken.objects.create(id=1)
    assert state() == "absent"


def test_flush_forgets_the_keys_unless_it_is_cancelled(transactional_db, key, state, monkeypatch):
    with once(key, scope="s"):
        pass
    for answer, expected in ("no", "completed"), ("yes", "absent"):
        monkeypatch.setattr("sys.stdin", StringIO(answer))
        call_command("flush", verbosity=0)
        assert state() == expected


class InTestCase(TestCase):
    def test_leased_code_can_be_tested(self):
        for is_new in True, False:
            with leased("key", scope="s", lease=HOUR) as lease:
                assert lease.is_new == is_new

    def test_a_lease_in_an_atomic_block_is_refused_as_in_production(self):
        refused = pytest.raises(TransactionError, match="inside a transaction")
        with transaction.atomic(), refused, leased("key", scope="s", lease=HOUR):
            pytest.fail("the block ran")

    def test_refusals_and_caught_errors_leave_the_tests_transaction_usable(self):
        headers = {"Idempotency-Key": "key", "X-User": "s", "X-Mark": "in a test case"}
        responses = [self.client.post(f"/caught/{n}", headers=headers) for n in (400, 401, 400)]
        assert [response.status_code for response in responses] == [400, 422, 400]
        assert is_replay(responses[2])
        assert not Work.objects.filter(mark="in a test case").exists()


class WithTheMixin(ForgetKeysMixin, SimpleTestCase):
    """Nothing else cleans up here, so whichever test is second needs the mixin."""

    databases = {"default"}

    def test_the_key_is_new(self):
        with once("mixin", scope="s") as attempt:
            assert attempt.is_new

    test_the_key_is_new_again = test_the_key_is_new


def test_an_error_at_the_commit_stores_nothing(serve, order, rows, state, caplog):
    @guard
    def view(request):
        with connection.cursor() as cursor:
            cursor.execute("CREATE TEMP TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO t VALUES (1), (1)")
        transaction.on_commit(pytest.fail)
        return order()

    with suppress(IntegrityError):  # Under ATOMIC_REQUESTS, the commit and its error are Django's.
        assert refusal(serve(view)()) == (500, "failed")
        assert "t_n_key" in caplog.messages[0]
        assert "middleware" in caplog.messages[0]
    assert ("t_n_key" in caplog.text, rows(), state()) == (True, 0, "absent")
