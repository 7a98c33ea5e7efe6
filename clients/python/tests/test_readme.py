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
from shop import api, ninja_api, payments, views
urlpatterns = [
    path("orders/", views.create_order),
    path("api/orders/", api.OrderViewSet.as_view({"post": "create"})),
    path("ninja/", ninja_api.api.urls),
    path("pay/", payments.pay),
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
    "shop/provider.py": "def charge(card, idempotency_key): raise NotImplementedError",
    "shop/test_views.py": """
from unittest.mock import patch
from django.contrib.auth.models import User
from django.test import TransactionTestCase
from .models import Order
from .payments import every_minute
class Views(TransactionTestCase):
    def setUp(self):
        self.client.force_login(User.objects.create_user("alice"))
    def post(self, path, *body):
        return self.client.post(path, *body, headers={"Idempotency-Key": path})
    def test_a_retry_makes_no_second_order(self):
        for path, status in ("/orders/", 201), ("/api/orders/", 201), ("/ninja/orders", 200):
            body = [{"item": "tea"}] + ["application/json"] * ("ninja" in path)
            first, retry = self.post(path, *body), self.post(path, *body)
            self.assertEqual((first.status_code, retry.json()), (status, first.json()))
            self.assertEqual(retry["Idempotent-Replayed"], "true")
        self.assertEqual(Order.objects.count(), 3)
    def test_a_retry_makes_no_second_charge(self):
        with patch("shop.provider.charge", return_value="c1") as charge:
            first, retry = (self.post("/pay/", {"card": "visa"}) for _ in range(2))
        self.assertEqual((first.status_code, retry.json()), (201, first.json()))
        self.assertEqual((charge.call_count, Order.objects.get().item), (1, "c1"))
    def test_the_job_completes_an_abandoned_order(self):
        with patch("shop.provider.charge", side_effect=[TimeoutError, "c1"]) as charge:
            self.assertRaises(TimeoutError, self.post, "/pay/", {"card": "visa"})
            every_minute()
        self.assertEqual(*charge.call_args_list)
        order = Order.objects.get()
        self.assertEqual(self.post("/pay/", {"card": "visa"}).json(), {"id": order.pk})
""",
    "test_apps.py": """
from fastapi.testclient import TestClient
import app, main
def test_a_retry_makes_no_second_order():
    for key, client in ("fastapi", TestClient(main.app)), ("flask", app.app.test_client()):
        request = {"json": {"item": "tea"}, "headers": {"X-User": "alice", "Idempotency-Key": key}}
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
        user, provider = User.objects.create_user("bob"), Mock(**{"charge.return_value": "c1"})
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
    assert "Ran 4 tests" in python("-m django test shop --settings settings")


def test_the_fastapi_and_flask_examples_pass_twice(python, empty_database):
    for _ in range(2):
        assert "1 passed" in python("-m pytest -p no:django test_apps.py")
    with psycopg.connect(dbname=empty_database) as db:
        assert db.execute("SELECT count(*) FROM orders").fetchone() == (4,)
