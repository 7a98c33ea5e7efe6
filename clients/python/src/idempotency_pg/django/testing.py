"""A helper for Django's test cases."""

from django.db import connections

from ._setup import forget_keys_if_installed

__all__ = ["ForgetKeysMixin"]


class ForgetKeysMixin:
    """Forgets all keys before each test. List it before the test case's class."""

    def setUp(self) -> None:
        for alias in self.databases:  # type: ignore[attr-defined]
            forget_keys_if_installed(connections[alias])
        super().setUp()  # type: ignore[misc]
