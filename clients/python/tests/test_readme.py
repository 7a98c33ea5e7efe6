"""Runs the README's examples with the installed wheel, in a folder outside the repository."""

import os
import re
import subprocess
import sys
from importlib.metadata import requires
from importlib.resources import files

import psycopg
import pytest
from support import PACKAGE

# What the README takes for granted, and the tests of its examples.
PROJECT = {
    "settings.py": """
import os
SECRET_KEY = "only for tests"
ROOT_URLCONF = "urls"
STRIPE_WEBHOOK_SECRET = "whsec_for_tests"
INSTALLED_APPS = [f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")]
INSTALLED_APPS += ["shop"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
""",
    "urls.py": """
from django.urls import path
from shop import api, checkout, ninja_api, payments, views, webhooks
from django.http import HttpResponse
from django.contrib.auth.models import User
urlpatterns = [
    path("orders/", views.create_order),
    path("api/orders/", api.OrderViewSet.as_view({"post": "create"})),
    path("ninja/", ninja_api.api.urls),
    path("pay/", payments.pay),
    path("sign-up/", lambda r: HttpResponse(User.objects.create_user(r.POST["name"]).pk)),
    path("events/", webhooks.stripe_event),
    path("checkout/", lambda r: HttpResponse(checkout.check_out(r.user, r.POST["card"]).pk)),
]
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models
class Order(models.Model):
    user = models.ForeignKey("auth.User", models.CASCADE)
    item = models.TextField()
    paid = models.BooleanField(default=False)
""",
    "shop/serializers.py": """
from rest_framework import serializers
from .models import Order
class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model, fields = Order, ["id", "item"]
""",
    "shop/provider.py": """
import json, threading, stripe
from http.server import BaseHTTPRequestHandler, HTTPServer
keys = []
class Charges(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        keys.append(self.headers["Idempotency-Key"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"object": "charge", "id": "ch_" + keys[-1]}).encode())
server = HTTPServer(("127.0.0.1", 0), Charges)
threading.Thread(target=server.serve_forever, daemon=True).start()
stripe.api_key, stripe.api_base = "sk_test", f"http://127.0.0.1:{server.server_port}"
stripe.enable_telemetry = False
""",
    "shop/test_views.py": """
import hmac, json, time
from unittest.mock import patch
from django.conf import settings
from django.contrib.auth.models import User
from django.test import TransactionTestCase
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider, export
from .models import Order
from .payments import every_minute
from .provider import keys
class Views(TransactionTestCase):
    def setUp(self):
        keys.clear()
        self.user = User.objects.create_user("alice")
        self.client.force_login(self.user)
    def post(self, path, *body):
        return self.client.post(path, *body, headers={"Idempotency-Key": path})
    def fail_after_the_charge(self, path):
        with patch.object(Order, "save", side_effect=TimeoutError):
            self.assertRaises(TimeoutError, self.post, path, {"card": "visa"})
    def test_a_retry_makes_no_second_order(self):
        for path, status in ("/orders/", 201), ("/api/orders/", 201), ("/ninja/orders", 200):
            body = [{"item": "tea"}] + ["application/json"] * ("ninja" in path)
            first, retry = self.post(path, *body), self.post(path, *body)
            self.assertEqual((first.status_code, retry.json()), (status, first.json()))
            self.assertEqual(retry["Idempotent-Replayed"], "true")
        self.assertEqual(Order.objects.count(), 3)
    def test_the_middleware_makes_one_charge_and_one_order(self):
        self.fail_after_the_charge("/checkout/")
        first, retry = (self.post("/checkout/", {"card": "visa"}) for _ in range(2))
        self.assertEqual((first.status_code, retry.content), (200, first.content))
        self.assertEqual(["ch_" + key for key in keys], [Order.objects.get().item] * 2)
    def test_a_sign_up_needs_no_user(self):
        self.client.logout()
        first, retry = (self.post("/sign-up/", {"name": "bob"}) for _ in range(2))
        self.assertEqual((first.status_code, retry.content), (200, first.content))
    def test_the_job_completes_an_abandoned_order(self):
        self.fail_after_the_charge("/pay/")
        every_minute()
        order = Order.objects.get()
        self.assertEqual(self.post("/pay/", {"card": "visa"}).json(), {"id": order.pk})
        self.assertEqual(["ch_" + key for key in keys], [order.item])
    def test_an_event_counts_once_and_only_with_its_signature(self):
        def deliver(pending, secret=settings.STRIPE_WEBHOOK_SECRET):
            data, now = {"object": {"id": "ch_1"}}, int(time.time())
            event = {"id": "evt_1", "object": "event", "pending_webhooks": pending, "data": data}
            body = json.dumps(event)
            digest = hmac.digest(secret.encode(), f"{now}.{body}".encode(), "sha256").hex()
            headers = {"Stripe-Signature": f"t={now},v1={digest}"}
            response = self.client.post("/events/", body, "application/json", headers=headers)
            return response.status_code, Order.objects.filter(paid=True).update(paid=False)
        Order.objects.create(user=self.user, item="ch_1")
        results = [deliver(2, "forged"), deliver(2), deliver(1), deliver(1, "forged")]
        self.assertEqual(results, [(400, 0), (204, 1), (204, 0), (400, 0)])
    def test_outcomes_are_logged_and_counted(self):
        reader = export.InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader]))
        options = settings.IDEMPOTENCY_PG | {"on_outcome": "shop.outcomes.record"}
        with self.settings(IDEMPOTENCY_PG=options), self.assertLogs("shop.outcomes") as logs:
            for card in "visa", "amex":
                self.post("/checkout/", {"card": card})
        line = f"reused: key '/checkout/' of '{self.user.pk}' at /checkout/"
        self.assertEqual(logs.records[1].getMessage(), line)
        [counter] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        counts = {point.attributes["outcome"]: point.value for point in counter.data.data_points}
        self.assertEqual(counts, {"new": 1, "reused": 1})
""",
    "existing.py": """
from fastapi import FastAPI
from main import Order, Session, engine, current_user as get_current_user
app = FastAPI()
@app.post("/orders", status_code=201)
def create_order():
    with Session(engine) as session:
        session.add(order := Order(customer="alice", item="tea"))
        session.commit()
        return order.id
""",
    "existing_flask.py": """
import os
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from main import Order
app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["DATABASE_URL"]
db = SQLAlchemy(app)
app.before_request(lambda: setattr(g, "user_id", 7))
@app.post("/orders")
def create_order():
    db.session.add(order := Order(customer="alice", item="tea"))
    db.session.commit()
    return [order.id], 201
""",
    "test_apps.py": """
from fastapi.testclient import TestClient
import app, guarded, guarded_flask, main
def test_a_retry_makes_no_second_order():
    clients = [TestClient(each.app) for each in (main, guarded)]
    clients += [each.app.test_client() for each in (app, guarded_flask)]
    for key, client in enumerate(clients):
        headers = {"X-User": "alice", "Authorization": "Bearer alice", "Idempotency-Key": str(key)}
        request = {"json": {"item": "tea"}, "headers": headers}
        first, retry = client.post("/orders", **request), client.post("/orders", **request)
        assert (first.status_code, retry.text) == (201, first.text)
        assert "Idempotent-Replayed" not in first.headers
        assert retry.headers["Idempotent-Replayed"] == "true"
""",
    "shop/test_tasks.py": """
from unittest.mock import Mock
from django.contrib.auth.models import User
from django.test import TestCase
from .models import Order
from .tasks import charge_order, import_order
class Tasks(TestCase):
    def test_each_task_works_once(self):
        user, provider = User.objects.create_user("b"), Mock(**{"charge.return_value.id": "c1"})
        ids = [import_order("message", user, "tea") for _ in range(2)]
        self.assertEqual(ids, [Order.objects.get().pk] * 2)
        charges = [charge_order(Order.objects.get(), provider) for _ in range(2)]
        self.assertEqual((charges, provider.charge.call_count), (["c1", "c1"], 1))
        self.assertTrue(Order.objects.get().paid)
""",
}


@pytest.fixture
def python(tmp_path, empty_database):
    """Writes the examples, each of which names its file, and runs Python among them."""
    blocks = re.findall(r"^```python\n(.*?)^```", (PACKAGE / "README.md").read_text(), re.M | re.S)
    examples = [block.removeprefix("# ").split("\n", 1) for block in blocks]
    for name, code in [*PROJECT.items(), *examples]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a") as file:
            file.write(code)

    def run(arguments):
        url = f"postgresql+psycopg:///{empty_database}"
        environment = {**os.environ, "PGDATABASE": empty_database, "DATABASE_URL": url}
        environment["no_proxy"] = "127.0.0.1"
        command = [sys.executable, *arguments.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_the_wheel_is_what_is_tested():
    package = files("idempotency_pg")
    assert not package.is_relative_to(PACKAGE)
    for name in "py.typed", "install.sql", "docs/http.md", "docs/format.md":
        assert (package / name).is_file()
    assert list(package.parent.glob("idempotency_pg-*.dist-info/licenses/LICENSE"))


def test_only_an_extra_brings_a_driver():
    drivers = [line for line in requires("idempotency-pg") if re.match("psycopg|asyncpg", line)]
    extras = {line.partition("extra == ")[2].strip("'\"") for line in drivers}
    assert extras == {"django", "fastapi", "psycopg"}


def test_the_django_examples(python):
    python("-m django makemigrations shop --settings settings")
    assert "Ran 7 tests" in python("-m django test shop --settings settings")


def test_the_fastapi_and_flask_examples_pass_twice(python, empty_database):
    for _ in range(2):
        assert "1 passed" in python("-m pytest -p no:django test_apps.py")
    with psycopg.connect(dbname=empty_database) as db:
        assert db.execute("SELECT count(*) FROM orders").fetchone() == (8,)
