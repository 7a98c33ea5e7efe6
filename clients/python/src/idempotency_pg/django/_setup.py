"""Installing the functions, and forgetting keys, through one of Django's connections."""

from typing import Any

from django.conf import settings

from .._sql.install import install
from ..testing import forget_keys


def install_edition(_apps: object, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        install(schema_editor.connection, schema=getattr(settings, "IDEMPOTENCY_PG_SCHEMA", None))


def forget_keys_if_installed(connection: Any) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT to_regclass('idempotency.keys')")
            if cursor.fetchone()[0]:
                forget_keys(connection)
