import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

from django.db import Error, IntegrityError, connection, connections, models, transaction
from django.http import HttpResponse, JsonResponse
from django.urls import re_path

from idempotency_pg import Problem, apart, provider_key
from idempotency_pg.django import idempotent

from .common import PATIENT, VARIANTS, has_no_errors, reading_options, stripe_error


class Work(models.Model):
    mark = models.TextField()

    class Meta:
        app_label, db_table, managed = "services", "work", False


class Taken(models.Model):
    class Meta:
        app_label, db_table, managed = "services", "taken", False


def mark_seen(get_response):
    def middleware(request):
        response = get_response(request)
        response.setdefault("Cache-Control", "public")
        response["X-Seen"] = request.headers.get("X-Mark", "")
        return response

    return middleware


def run(sql, *values):
    with connection.cursor() as cursor:
        cursor.execute(sql, values)


def write(request, suffix=""):
    return Work.objects.create(mark=request.headers["X-Mark"] + suffix).id


def orders(request, status=201):
    response = JsonResponse({"id": write(request)}, status=int(status))
    if "retry" in request.GET:
        response["Retry-After"] = "5"
    return response


def all_bytes(request):
    write(request)
    response = HttpResponse(bytes(range(256)), status=303)
    response.set_cookie("b", "1", path=None)
    response.set_cookie("a", "2", path=None)
    return response


def slow(request):
    response = orders(request)
    while not Work.objects.filter(mark=request.headers["X-Mark"] + "-go").exists():
        time.sleep(0.02)
    return response


def throw(request, error):
    write(request)
    raise error()


def caught(request, status):
    response = orders(request, status)
    with suppress(IntegrityError):
        Taken.objects.create(id=1)
    return response


def conflict(request, code):
    response = orders(request, 400)
    with suppress(*[Error] * ("caught" in request.GET)):
        run("SELECT fail(%s)", code)
    return response


def end(request, word):
    response = orders(request)
    with suppress(Exception):
        run(word)
    with suppress(Exception):
        write(request)
    return response


def run_body(request):
    response = orders(request)
    with suppress(Exception), connection.cursor() as cursor:
        cursor.execute(request.body.decode())
    return response


def nested(request):
    response = orders(request)
    with suppress(IntegrityError), transaction.atomic():
        write(request, "-undone")
        Taken.objects.create(id=1)
    with transaction.atomic():
        write(request, "-kept")
    return response


def header(request):
    response = orders(request)
    response["Location"], response["Cache-Control"] = "/orders/1", "no-store"
    return response


def starved(request):
    Work.objects.using("starved").create(mark=request.headers["X-Mark"])
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: connections["starved"].ensure_connection()).result()
    return HttpResponse(status=201)


def elsewhere(request, is_apart=None):
    response = orders(request)
    with apart() if is_apart else nullcontext(), connections["elsewhere"].cursor() as cursor:
        cursor.execute(request.body.decode())
    return response


def member(name):
    return lambda request: json.loads(request.body)[name]


def count(request):
    return HttpResponse(Work.objects.filter(mark=request.headers["X-Mark"]).count())


def seed(request):
    run("SELECT seed(%s)", request.body.decode())
    return HttpResponse(status=204)


def as_stripe(problem):
    return JsonResponse(stripe_error(problem), status=problem.status, headers=problem.headers)


def guarded(pattern, view, arguments=None, **options):
    guard = idempotent(scope=lambda request: request.headers["X-User"], **options)
    return re_path(f"^{pattern}$", guard(view), arguments)


urlpatterns = [
    re_path("^work$", count),
    re_path("^seed$", seed),
    guarded(r"status/(\d+)", orders),
    guarded("bytes", all_bytes),
    guarded("throw", throw, {"error": RuntimeError}),
    guarded("problem", throw, {"error": lambda: Problem(400, "No.")}),
    guarded("end/(COMMIT|ROLLBACK)", end),
    guarded("run", run_body),
    guarded("nested", nested),
    guarded("header", header),
    guarded("starved", starved, using="starved"),
    guarded("patient", slow, **PATIENT),
    guarded(r"optional/caught/(\d+)", caught, required=False),
    *(guarded(name, orders, **options) for name, options in VARIANTS.items()),
    *(guarded(name, orders, **options) for name, options in reading_options(member).items()),
    guarded("elsewhere(/apart)?", elsewhere),
    guarded("provider-key", lambda request: orders(request) and provider_key("charge")),
    guarded(
        "graphql",
        lambda request: write(request) and HttpResponse(request.body),
        is_final=has_no_errors,
    ),
]
for prefix, format_problem in ("", None), ("stripe/", as_stripe):
    urlpatterns += [
        guarded(prefix + "orders(?s:/.*)?", orders, format_problem=format_problem),
        guarded(prefix + "slow", slow, format_problem=format_problem),
        guarded(prefix + r"caught/(\d+)", caught, format_problem=format_problem),
        guarded(prefix + r"conflict/(\w+)", conflict, format_problem=format_problem),
        guarded(prefix + "unreachable", orders, format_problem=format_problem, using="unreachable"),
    ]
