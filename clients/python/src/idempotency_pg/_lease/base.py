"""What an attempt can do with any lease, and the way to that from deep inside the application."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from .._context import holding
from .._coroutines import run_now
from .._db.database import Server
from .._sql import calls
from .._sql.calls import Call, Claim
from .._sql.errors import TransactionError
from .progress import step_key
from .renewal import Renewal
from .settings import LeaseSettings, require_name

T = TypeVar("T")


class BaseLease:
    """One attempt's hold on a leased key."""

    def __init__(
        self, db: Server, settings: LeaseSettings, scope: str, key: str, claim: Claim
    ) -> None:
        self.db, self.settings, self.scope, self.key, self.claim = db, settings, scope, key, claim
        self.is_finished = claim.outcome != "new"
        self.is_spent = self.has_given_key = False
        self._renewal = Renewal(settings, self._renew)
        self._loop = asyncio.get_running_loop() if db.is_async else None

    def start(self) -> None:
        """Call it once the claim has committed."""
        if self.claim.token and not (self.is_finished or self.db.is_enclosed):
            self._renewal.start(self.db.is_async)

    async def provider_key(self, name: str) -> str | None:
        require_name(name)
        if self.is_finished or not self.claim.token:
            return None
        if not self.has_given_key:
            # The provider may remember the key for longer than our ttl.
            ttl = self.settings.provider_ttl
            await self._change(calls.extend(self.key, self.scope, ttl, self.claim.token))
            self.has_given_key = True
        return step_key(self.scope, self.key, name)

    async def spend(self) -> None:
        if self.claim.token and not (self.is_finished or self.is_spent):
            await self._change(calls.spend(self.key, self.scope, self.claim.token, force=True))
            self.is_spent = True

    def wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a method from synchronous code, in any thread."""
        if self._loop is None:
            return run_now(coroutine)
        running = None
        with suppress(RuntimeError):
            running = asyncio.get_running_loop()
        if running is self._loop:
            return self.db.on_loop(coroutine)
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a method from an async function."""
        return await (coroutine if self.db.is_async else self.db.in_thread(coroutine))

    async def _change(self, call: Call) -> None:
        # The application's own open transaction may have locked the lease, and would never end.
        await self.db.fetch_apart(calls.impatient(call, "30s"))

    async def _renew(self) -> None:
        lease, token = self.settings.lease, self.claim.token
        await self.db.renew(calls.checkpoint(self.key, self.scope, None, lease, token))


# In place of a lease it may have the reason why there can be none.
_current: ContextVar[BaseLease | str | None] = ContextVar("idempotency_pg base lease", default=None)

NO_LEASE = (
    "This needs a lease, and the guard here has one transaction instead. Give @idempotent the"
    " option lease, use leased() for once(), or guard the request with the middleware."
)


def offering(lease: BaseLease | str | None) -> AbstractContextManager[None]:
    """Goes around the application's code."""
    return holding(_current, lease)


def current_base_lease() -> BaseLease | None:
    lease = _current.get()
    if isinstance(lease, str):
        raise TransactionError(lease)
    return lease


def _now(action: Callable[[BaseLease], Coroutine[Any, Any, T]]) -> T | None:
    lease = current_base_lease()
    return lease.wait_for(action(lease)) if lease else None


def provider_key(name: str) -> str | None:
    """The idempotency key to send with a call to a provider. It is the same in every attempt.

    It works anywhere below the middleware or a lease, and gives None outside a request with a key.
    Give each call of one request a name of its own.

        stripe.v1.charges.create(charge, {"idempotency_key": provider_key("charge")})
    """
    return _now(lambda lease: lease.provider_key(name))


def spend() -> None:
    """Spend the key now, before an outside action that must not be repeated, such as an email."""
    _now(lambda lease: lease.spend())
