"""DJANGO_DRIVER=psycopg2 gives Django that driver, and SERVING is set for a real server."""

import os
import sys
from importlib import import_module

import django

DRIVER = os.environ.get("DJANGO_DRIVER", "psycopg")
HAS_POOL = DRIVER == "psycopg" and django.VERSION >= (5, 1)
if DRIVER == "psycopg2":
    # Django takes psycopg if it can import it. The tests need it afterwards, but no server does.
    sys.modules["psycopg"] = None
    import_module("django.db.backends.postgresql.base")
    if "SERVING" not in os.environ:
        del sys.modules["psycopg"]

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["*"]
USE_TZ = True
ROOT_URLCONF = "services.django_service"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "idempotency_pg.django"]
MIDDLEWARE = ["services.django_service.mark_seen"]

_database = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
DATABASES = {"default": _database}
if "SERVING" in os.environ:
    DATABASES["unreachable"] = {**_database, "HOST": os.path.dirname(__file__)}
    DATABASES["elsewhere"] = {**_database}
    if HAS_POOL:
        DATABASES["default"] = {**_database, "OPTIONS": {"pool": {"max_size": 24, "timeout": 180}}}
        DATABASES["starved"] = {**_database, "OPTIONS": {"pool": {"min_size": 1, "timeout": 1}}}
else:
    DATABASES["second"] = {**_database, "TEST": {"MIRROR": "default"}}
    INSTALLED_APPS += ["drf_spectacular"]
    REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"}
