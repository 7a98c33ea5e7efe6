"""The lease of a job or a route, from its claim through its steps to the finish or the release."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from inspect import isawaitable, iscoroutine
from typing import Any

from .._db.database import Database
from .._db.watch import Watch
from .._log import logger
from .._options import Options
from .._sql import calls, errors
from .._sql.calls import Call, Claim
from .._sql.errors import InvalidInput, LeaseLost, TransactionError
from .base import BaseLease
from .progress import Progress, as_stored, from_json, step_key, to_json

# Each step stores all the earlier ones again, so their cost grows with the square of their number.
MAX_STEPS = 100

Function = Callable[[Any], object]


class LeaseWithSteps(BaseLease):
    """A job's. `_http.leased` derives a route's, whose result is a response."""

    db: Database

    def __init__(self, db: Database, options: Options, claim: Claim, request: Any, watch: Watch):
        super().__init__(db, options, claim)
        self.request, self.watch = request, watch
        self.result: Any = from_json(claim.response)
        self.returned: object = None
        """What the application's function has returned, for `end`."""
        self.progress = Progress.read(claim.checkpoint)
        self.is_new = claim.outcome == "new"
        self._steps_taken: set[str] = set()
        self._running_step: str | None = None
        self._row_is_locked = False
        # Whether a checkpoint or the finish went into a transaction that the application ends.
        self._is_unconfirmed = False
        # The progress without the request, until this attempt has done something about that.
        self._withdrawn: Progress | None = None
        # What the application may have caught, and what must still keep the key from finishing.
        self._step_failures: dict[str, Exception] = {}
        self._finish_failure: Exception | None = None
        # The error of a commit that may have saved progress of which this attempt does not know.
        self._doubt: Exception | None = None

    def first_checkpoint(self) -> Call | None:
        """Stores what `complete_abandoned` needs. It must commit together with the claim."""
        progress, kind = self.progress, self.options["kind"]
        if not (self.is_new and self.claim.token and kind) or "kind" in progress.work:
            return None
        self._withdrawn = progress
        self.progress = replace(progress, work={**progress.work, "kind": kind, **self._work()})
        return self._checkpoint(self.progress)

    def start(self) -> None:
        super().start()
        self.watch.start(self.db, bool(self.claim.token), lambda: self.is_finished)

    async def provider_key(self, name: str) -> str | None:
        key = await super().provider_key(name)
        self._withdrawn = None
        return key

    async def save(self, value: object) -> None:
        await self._require_open()
        self._require_no_doubt()
        self.db.require_committable()
        text = to_json(value)
        progress = self.progress if text is None else replace(self.progress, checkpoint=text)
        self._withdrawn = None
        await self._record(self._checkpoint(None if text is None else progress))
        try:
            await self.db.let_go()
        except Exception as error:
            self._note_failed_commit(error)
            raise
        self.progress = progress
        self._is_unconfirmed |= self.db.in_transaction()

    async def step(
        self, name: str, call: Function, writes: Function | None, convert: Function | None
    ) -> Any:
        key = step_key(self.claim, name)
        self._require_no_step()
        self._require_no_doubt()
        self._running_step = name
        try:
            await self._confirm()
            self.require_not_finished()
            if name in self._steps_taken:
                raise TransactionError(
                    f"The step {name!r} has already been taken, and its call would be skipped."
                    " Give each step a name of its own."
                )
            if name not in self.progress.steps:
                await self._take_step(name, key, call, writes, convert)
        finally:
            self._running_step = None
        self._steps_taken.add(name)
        return json.loads(self.progress.steps[name])

    async def finish(self, result: object) -> None:
        self._require_no_step()
        await self._require_open()
        self._require_no_doubt()
        for failure in self._step_failures.values():
            raise failure
        await self.watch.require_intact()
        call = self._finish_call(result)
        try:
            await self._record(call)
        except Exception as error:
            self._finish_failure = error
            raise
        self.is_finished, self._finish_failure = True, None
        self._is_unconfirmed = self.db.in_transaction()

    async def end(self) -> None:
        """The application's code has returned. Finish the key if it has not."""
        self.watch.stop()
        # First commit the finish that the application has called, if any, and learn if it stands.
        if self.is_finished and await self.db.has_failed() and not await self.db.keep_for_decline():
            await self.db.discard()
        if self.is_finished and await self.db.may_have_lost_finish():
            await self._confirm()
        if self.is_finished:
            await self.db.let_go()
            await self._confirm()
        if not self.is_finished:
            await self.finish(await self._last_result())
            await self.db.let_go()
            self._is_unconfirmed = False

    async def release(self) -> None:
        """Raises nothing: the cause of the release matters more, and the lease ends by itself."""
        self.watch.stop()
        try:
            await self.db.discard()
            if not (self.is_new and self.claim.token):
                return
            if self._withdrawn:
                # The client may have been told that its request failed, so no job may complete it.
                await self.db.record(self._checkpoint(self._withdrawn))
            await self.db.record(calls.release(self.claim))
            await self.db.let_go()
        except LeaseLost:
            pass
        except Exception:
            logger.warning("Could not release the key %r.", self.claim.key, exc_info=True)

    async def close(self) -> None:
        """After a cancellation the key is not released, since its call may still be under way."""
        self.watch.stop()
        try:
            await self.db.discard()
            await self.db.let_go()
        finally:
            self.is_finished = True
            await self._renewal.stop()

    async def call(self, function: Callable[..., object], *args: object) -> Any:
        """Call a function of the application's, and await its result where that is possible."""
        result = function(*args)
        if not isawaitable(result):
            return result
        if self.db.is_async:
            return await result
        if iscoroutine(result):
            result.close()
        raise TypeError("A lease on a synchronous connection cannot run an async function.")

    def _work(self) -> dict[str, object]:
        return {} if self.request is None else {"request": to_json(self.request)}

    async def _last_result(self) -> object:
        if self._finish_failure:
            raise self._finish_failure
        return self.returned

    def _finish_call(self, result: object) -> Call:
        self.result = as_stored(self.result if result is None else result)
        return calls.finish(self.claim, to_json(self.result))

    async def _take_step(
        self, name: str, key: str, call: Function, writes: Function | None, convert: Function | None
    ) -> None:
        with self._noting_failure(name):
            if self._renewal.lost:
                raise self._renewal.lost
            if len(self.progress.steps) >= MAX_STEPS:
                raise InvalidInput(f"A lease can have at most {MAX_STEPS} steps.")
            await self.db.require_no_transaction()
            await self.db.let_go()
            await self.provider_key(name)
        result = await self.call(call, key)

        with self._noting_failure(name), _naming_step(name):
            result = await self.call(convert, result) if convert else result
            text = json.dumps(result, allow_nan=False)
        progress = replace(self.progress, steps={**self.progress.steps, name: text})
        self._row_is_locked, stage = True, "begin"
        try:
            async with self.db.own_transaction():
                stage = "writes"
                # First, so that an owner that was taken over writes nothing.
                with self._noting_failure(name), _naming_step(name):
                    await self._record(self._checkpoint(progress))
                if writes:
                    await self.db.mark()
                    await self.call(writes, json.loads(text))
                    # After an error that the writes have caught, COMMIT would roll back in silence.
                    await self.db.record(calls.NOTHING)
                stage = "commit"
        except Exception as error:
            if stage == "commit":
                self._note_failed_commit(error)
            if stage != "writes" and not errors.is_violation(error):
                self._step_failures[name] = error
            raise
        finally:
            self._row_is_locked = False
        self.progress = progress
        self._step_failures.pop(name, None)
        await self.db.let_go()

    def _note_failed_commit(self, error: Exception) -> None:
        # Only the server's own refusal proves that nothing was committed.
        if not errors.sqlstate(error) or errors.is_unavailable(error):
            self._doubt = error

    def _require_no_doubt(self) -> None:
        """Another checkpoint could erase a step, whose writes a retry would then repeat."""
        if self._doubt:
            raise self._doubt

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._step_failures[name] = error
            raise

    async def _confirm(self) -> None:
        """Only the database knows whether the application has committed or rolled back."""
        if not (self._is_unconfirmed and self.claim.token):
            return
        status, attempt, checkpoint = await self.db.read(calls.lookup(*self.claim[:2]))
        if status != "absent" and attempt != self.claim.attempt:
            self.is_finished = False
            raise LeaseLost(f"Another attempt has taken over the key {self.claim.key!r}.")
        if status in ("in_progress", "abandoned", "interrupted"):
            self.progress = Progress.read(checkpoint)
            if self.is_finished:
                self.is_finished, self.result = False, None
                self._finish_failure = TransactionError(
                    "The transaction in which lease.finish() was called has rolled back, so the"
                    " work is not done. Call finish() again, or let the exception through."
                )
        self._is_unconfirmed = self.db.in_transaction()

    async def _require_open(self) -> None:
        if self.is_finished:
            await self._confirm()
        self.require_not_finished()

    def require_not_finished(self) -> None:
        if self.is_finished:
            raise TransactionError("The key is already finished. Do the work only if is_new.")

    def _require_no_step(self) -> None:
        if self._running_step is not None:
            raise TransactionError(
                f"The step {self._running_step!r} is still running. Take one step after the other,"
                " and finish after the last."
            )

    def _checkpoint(self, progress: Progress | None) -> Call:
        return calls.checkpoint(
            self.claim, progress.to_store() if progress else None, self.options["lease"]
        )

    async def _record(self, call: Call) -> None:
        # A request that needs no key and has none has no token, and stores nothing.
        await self.db.record(call if self.claim.token else calls.NOTHING)

    async def _renew(self) -> None:
        # A finish cannot write a row that has changed since its transaction's snapshot.
        has_snapshot = not self.claim.isolation.startswith("read ") and self.db.in_transaction()
        if not (self._row_is_locked or self.is_finished or has_snapshot):
            await super()._renew()


@contextmanager
def _naming_step(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"The result of the step {name!r} cannot be stored: {error}. Return a JSON value, or"
            " give the step a function to_json that makes one."
        ) from error
