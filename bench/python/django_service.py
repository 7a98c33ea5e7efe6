"""The payment as a Django view, plain, under our middleware, or under our decorator."""

import json
import os

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import models, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path

from idempotency_pg.django import idempotent

CONTENDER = os.environ["BENCH_CONTENDER"]

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost"],
    MIDDLEWARE=["idempotency_pg.django.IdempotencyMiddleware"] if CONTENDER == "middleware" else [],
    IDEMPOTENCY_PG={"scope": lambda _: "shop"},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": os.environ["PGDATABASE"],
            "CONN_MAX_AGE": None,
        }
    },
    # Without DEBUG, Django would only mail a view's error.
    LOGGING_CONFIG=None,
)
django.setup()


class Payment(models.Model):
    account = models.IntegerField()
    amount = models.BigIntegerField()

    class Meta:
        app_label = "shop"
        db_table = "payments"


def pay(request: HttpRequest) -> HttpResponse:
    order = json.loads(request.body)
    payment = Payment.objects.create(account=order["account"], amount=order["amount"])
    return JsonResponse({"payment_id": payment.pk, "status": "completed"}, status=201)


view = idempotent(scope=lambda _: "shop")(pay) if CONTENDER == "guard" else transaction.atomic(pay)

urlpatterns = [path("payments", view)]
application = get_wsgi_application()
