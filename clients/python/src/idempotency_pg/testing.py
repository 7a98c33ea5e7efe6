"""Helpers for an application's tests. Django's mixin is in `idempotency_pg.django.testing`."""

from ._sql.scripts import Target, run_script

__all__ = ["forget_keys", "forget_keys_fixture"]


def forget_keys(database: Target) -> None:
    """Delete every key, so that each request runs again. Never call it in production.

    Given a URL, it connects and commits. Given a connection, it leaves the commit to the caller.
    """
    run_script(database, "DELETE FROM idempotency.keys")


def forget_keys_fixture(url: str) -> object:
    """Make a pytest fixture that forgets all keys before each test. Assign it in conftest.py."""
    import pytest

    @pytest.fixture(autouse=True)
    def fixture() -> None:
        forget_keys(url)

    return fixture
