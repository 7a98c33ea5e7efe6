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

# What the README takes for granted.
DJANGO_PROJECT = {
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
from shop import api, views
urlpatterns = [
    path("orders/", views.create_order),
    path("api/orders/", api.OrderViewSet.as_view({"post": "create"})),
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
    for name, code in [*DJANGO_PROJECT.items(), *examples]:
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
    for name in "py.typed", "portable.sql", "install.sql", "docs/http.md", "docs/format.md":
        assert (package / name).is_file()
    assert list(package.parent.glob("idempotency_pg-*.dist-info/licenses/LICENSE"))


def test_only_an_extra_brings_a_driver():
    drivers = [line for line in requires("idempotency-pg") if re.match("psycopg|asyncpg", line)]
    extras = {line.partition("extra == ")[2].strip("'\"") for line in drivers}
    assert extras == {"django", "fastapi", "psycopg"}


def test_the_django_examples_pass_twice(python):
    python("-m django makemigrations shop --settings settings")
    for _ in range(2):
        assert "Ran 2 tests" in python("-m django test shop --settings settings")


def test_the_fastapi_and_job_examples_pass_twice(python, empty_database):
    for _ in range(2):
        assert "1 passed" in python("-m pytest -p no:django test_main.py")
    for _ in range(2):
        python("job.py")
    with psycopg.connect(dbname=empty_database) as db:
        assert db.execute("SELECT count(*) FROM orders").fetchone() == (3,)
