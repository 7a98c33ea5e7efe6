"""What an attempt can do with any lease, and the way to that from deep inside the application."""

import asyncio
from contextlib import suppress

from .._context import context
from .._coroutines import Pending, T, run_now
from .._db.database import Server
from .._options import Options
from .._sql import calls
from .._sql.calls import Call, Claim
from .._sql.errors import TransactionError
from .progress import step_key
from .renewal import Renewal

NO_LEASE = (
    "This needs a lease, and the guard here has one transaction instead. Give @idempotent the"
    " option lease, use leased() for once(), or guard the request with the middleware."
)


class BaseLease:
    """One attempt's hold on a leased key."""

    def __init__(self, db: Server, options: Options, claim: Claim) -> None:
        self.db, self.options, self.claim = db, options, claim
        self.is_finished = claim.outcome != "new"
        self.is_spent = self.has_given_key = False
        self._renewal = Renewal(options, self._renew, db.is_async)
        self._loop = asyncio.get_running_loop() if db.is_async else None

    def start(self) -> None:
        """Call it once the claim has committed."""
        if self.claim.token and not (self.is_finished or self.db.is_enclosed):
            self._renewal.start()

    async def provider_key(self, name: str) -> str | None:
        key = step_key(self.claim, name)
        if self.is_finished or not self.claim.token:
            return None
        if not self.has_given_key:
            # The provider may remember the key for longer than our ttl.
            await self._change(calls.extend(self.claim, self.options["provider_ttl"]))
            self.has_given_key = True
        return key

    async def spend(self) -> None:
        if self.claim.token and not (self.is_finished or self.is_spent):
            await self._change(calls.spend(self.claim, force=True))
            self.is_spent = True

    def wait_for(self, coroutine: Pending[T]) -> T:
        """Run a method from synchronous code, in any thread."""
        if self._loop is None:
            return run_now(coroutine)
        running = None
        with suppress(RuntimeError):
            running = asyncio.get_running_loop()
        if running is self._loop:
            return self.db.on_loop(coroutine)
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def on_loop(self, coroutine: Pending[T]) -> T:
        """Run a method from an async function."""
        return await (coroutine if self.db.is_async else self.db.in_thread(coroutine))

    async def _change(self, call: Call) -> None:
        # The application's own open transaction may have locked the lease, and would never end.
        await self.db.fetch_apart(calls.impatient(call, "30s"))

    async def _renew(self) -> None:
        await self.db.renew(calls.checkpoint(self.claim, None, self.options["lease"]))


def current_holder() -> BaseLease | None:
    holder: BaseLease | str | None = context().holder
    if isinstance(holder, str):
        raise TransactionError(holder)
    return holder


def provider_key(name: str) -> str | None:
    """The idempotency key to send with a call to a provider. It is the same in every attempt.

    It works anywhere below the middleware or a lease, and gives None outside a request with a key.
    Give each call of one request a name of its own.

        stripe.v1.charges.create(charge, {"idempotency_key": provider_key("charge")})
    """
    return holder.wait_for(holder.provider_key(name)) if (holder := current_holder()) else None


def spend() -> None:
    """Spend the key now, before an outside action that must not be repeated, such as an email."""
    if holder := current_holder():
        holder.wait_for(holder.spend())
