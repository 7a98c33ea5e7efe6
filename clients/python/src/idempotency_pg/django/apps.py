from importlib import import_module

from django.apps import AppConfig, apps
from django.core import checks

from ._checks import check_routes


class IdempotencyConfig(AppConfig):
    name = "idempotency_pg.django"
    label = "idempotency_pg"
    verbose_name = "Idempotency keys"

    def ready(self) -> None:
        checks.register(check_routes, checks.Tags.urls)
        if apps.is_installed("drf_spectacular"):
            import_module("._spectacular", self.name)
