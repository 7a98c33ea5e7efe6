"""The middleware's lease, which the first of the application's commits that writes also spends."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from .._context import context
from .._db import hook
from .._db.database import Server
from .._db.link import Link
from .._log import logger
from .._options import Options, seconds
from .._sql import calls
from .._sql.calls import Begin, Call, Claim
from .._sql.errors import IdempotencyError, LeaseLost, TransactionError
from .._sql.statements import command
from .base import BaseLease
from .claim import claim_key
from .progress import step_key

# The server cannot see a deadlock that passes through this process.
_PATIENCE_SECONDS = 1.0

NOBODY = (
    "This request has an idempotency key, but the middleware's scope names nobody, so it may not"
    " write or call a provider. Put the middleware after authentication, or let scope authenticate."
    " Give a route that has no user a fixed scope, or name it in the option skip."
)


class Spender(BaseLease):
    def __init__(self, db: Server, options: Options, begin: Begin, claim: Claim) -> None:
        super().__init__(db, options, claim)
        self._begin = begin
        self._lock = threading.Lock()
        self._commits = 0  # How many are under way.
        self._has_changed = False
        self._is_counted_on = False  # Whether a commit under way needs the row to stay unchanged.
        self.may_be_spent = False
        """Whether a COMMIT with a spend was sent. Its answer may have been lost."""
        self._watches_until = float("inf")

    @property
    def is_watching(self) -> bool:
        return not self.is_spent and time.monotonic() < self._watches_until

    def commit(self, link: Link, send: hook.Send) -> None:
        with self._committing(link) as (is_here, is_undisturbed):
            if not is_undisturbed:
                state = link.fetch_unless_failed(calls.WRITTEN)
                has_written, has_snapshot = state or (False, False)
                # A transaction cannot write the lease's row if that has changed since its snapshot.
                # One that seems to have only read still asks, since it may have written on Citus.
                is_here = is_here and not (has_written and has_snapshot)
                if has_written and not is_here:
                    self.wait_for(self.spend())
            row = link.fetch_unless_failed(calls.spend(self.claim)) if is_here else None
            self.may_be_spent |= (spends := bool(row and row[0]))
            send()
            self.is_spent |= spends

    def run_alone(self, link: Link, statement: hook.Send) -> bool:
        # At another level, a renewal during a long statement would make the spend fail.
        if not link.facts().is_read_committed:
            return False
        with self._committing(link) as (_, is_undisturbed):
            if not is_undisturbed:
                return False
            row = link.run_with(statement, calls.spend(self.claim))
            self.is_spent |= bool(row and row[0])
            return row is not None

    def before_unseen_commit(self, sql: str) -> None:
        self.wait_for(self.spend())

    async def spend(self) -> None:
        await (self._spend_late() if self.is_finished else super().spend())

    async def provider_key(self, name: str) -> str | None:
        if self.is_finished and self.is_watching:
            return step_key(self.claim, name)  # A retry may make the same call.
        return await super().provider_key(name)

    async def close(self, may_go_on: bool = False) -> None:
        """Let the commits that are under way end. Later ones get no spend.

        With `may_go_on`, the view may still be running, as after a timeout. For one more lease, a
        write of its must then claim the key again.
        """
        deadline = time.monotonic() + seconds(self.options["lease"])
        self._watches_until = deadline if may_go_on else 0.0
        self.is_finished = True
        while self._commits and time.monotonic() < deadline:
            await self.db.pause(0.005)
        await self._renewal.stop()

    async def abandon(self) -> None:
        """Let the lease run out. A thread that outlives its request still spends the key."""
        await self._renewal.stop()

    async def give_up(self) -> bool:
        """Free the key for a retry. Return false if the database knows it to be spent."""
        if self.is_spent:
            return False
        # A provider may know of this request, so no other request may have its key.
        if self.has_given_key or self.claim.attempt > 1:
            await self.release()
        elif not (await self.db.fetch_apart(calls.forget(self.claim)))[0]:
            self.is_spent = True
        return not self.is_spent

    async def release(self) -> None:
        await self.db.fetch_apart(calls.release(self.claim))

    async def step_aside(self) -> bool:
        """Leave the key to a route's own guard. Return false if it is too late for that."""
        if not self.is_finished and await self.give_up():
            await self.close()
        return not self.is_spent

    async def _spend_late(self) -> None:
        if not self.is_watching:
            return
        try:
            claim = await claim_key(self.db, self._begin._replace(wait=None))
        except IdempotencyError:
            claim = None
        if not claim or claim.outcome != "new":
            raise LeaseLost("This write came after its request failed, and the key is not free.")
        self.claim = claim
        await self._change(calls.spend(claim, force=True))
        self.is_spent = True
        await self.release()

    @contextmanager
    def _committing(self, link: Link) -> Iterator[tuple[bool, bool]]:
        """Yields whether the link reaches the lease, and whether its row is surely unchanged."""
        has_keys = self.db.has_keys_on(link)
        with self._lock:
            self._commits += 1
            self._has_changed |= self._commits > 1
            is_here = has_keys and not self.is_finished
            is_undisturbed = is_here and not self._has_changed
            self._is_counted_on |= is_undisturbed
        try:
            yield is_here, is_undisturbed
        finally:
            with self._lock:
                self._commits -= 1
                self._is_counted_on &= not is_undisturbed

    async def _change(self, call: Call) -> None:
        # A commit that counts on an unchanged row gets time to end. No later one counts on it.
        with self._lock:
            self._has_changed = True
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._is_counted_on and time.monotonic() < deadline:
            await self.db.pause(0.005)
        await super()._change(call)

    async def _renew(self) -> None:
        # A renewal lets that commit end by missing one turn.
        with self._lock:
            is_due = self._has_changed or not self._is_counted_on
            self._has_changed = True
        if is_due:
            await super()._renew()


class Nobody:
    """Takes the place of a Spender if the scope names nobody. The request may read, not write."""

    def __init__(self, cause: BaseException | None) -> None:
        self.is_watching, self._cause = True, cause

    def commit(self, link: Link, send: hook.Send) -> None:
        if link.has_written():
            self._refuse()
        send()

    def run_alone(self, link: Link, statement: hook.Send) -> bool:
        return False

    def before_unseen_commit(self, sql: str) -> None:
        if command(sql) != "SELECT":  # A cursor that only reads is too common to refuse.
            self._refuse()

    def _refuse(self) -> NoReturn:
        # The application may catch the error, and answer as if nothing were wrong.
        logger.error(NOBODY, exc_info=self._cause)
        raise TransactionError(NOBODY) from self._cause


def spender_above() -> Spender | None:
    """A route's guard calls this first, and then has the Spender step aside."""
    if isinstance(spender := context().spender, Nobody):
        spender.is_watching = False  # The guard has a scope of its own.
    return spender if isinstance(spender, Spender) else None
