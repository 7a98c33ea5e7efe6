"""Makes `flush` forget the keys too, or they would replay responses about rows that are gone."""

from collections.abc import Callable
from typing import Any

from django.core.management.commands import flush
from django.db import connections

from idempotency_pg.django._setup import forget_keys_if_installed


class Command(flush.Command):
    def handle(self, **options: Any) -> None:
        connection = connections[options["database"]]

        # Django has no signal for a flush that was confirmed, but only such a one truncates.
        def forget_with_the_rows(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            if isinstance(sql, str) and sql.startswith("TRUNCATE "):
                forget_keys_if_installed(connection)
            return execute(sql, *rest)

        with connection.execute_wrapper(forget_with_the_rows):
            super().handle(**options)
