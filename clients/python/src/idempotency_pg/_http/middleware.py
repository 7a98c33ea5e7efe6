"""The middleware's runner. The application's transactions stay its own, and one spends the key.

The response goes to the client as the application writes it. Only its end waits for `end`.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._coroutines import run_now
from .._db.database import Server
from .._lease.claim import claim_apart
from .._lease.spender import Nobody, Spender
from .._log import logger
from .._sql.calls import Begin
from .._sql.errors import is_transient
from .answer import MAX_STREAM, Answer
from .key import Ask, as_text, names_nobody, read_key
from .options import Options
from .request import StoredRequest
from .runner import Keyed, Runner


class Passage(Runner):
    """One request that may have a key, on its way through the middleware."""

    def __init__(self, options: Options, db: Server) -> None:
        super().__init__(options)
        self.db = db
        self.spender: Spender | None = None
        self._nobody: Nobody | None = None
        self._headers: list[tuple[str, str]] = []
        self._body: bytearray | None = None
        self._bytes_left: float = float("inf")

    def name_user(self, get_scope: Callable[[], object]) -> str | None:
        """Return None if the scope names nobody, or raises, as it may for bad credentials."""
        try:
            scope = get_scope()
        except Exception as error:
            scope = error
        cause = scope if isinstance(scope, Exception) else None
        if cause and is_transient(cause):
            raise cause
        if names_nobody(text := None if cause else as_text(scope, "scope")):
            self._nobody = Nobody(cause)
            return None
        return text

    async def begin(self, keyed: Keyed) -> Answer | None:
        """Return a replay, or None if the application is to run. Raises a Problem to refuse.

        The caller starts the spender, since a request that is cancelled here could not stop it.
        """
        self.keyed = keyed
        try:
            claim = await self.claim(lambda begin: claim_apart(self.db, begin))
        except Exception as error:
            refused = self.refused(error)
            self.report()
            raise refused from refused.__cause__
        if claim.outcome == "replay":
            self.report()
            return Answer.replay(claim)
        assert self.options.lease_settings
        self.spender = Spender(self.db, self.options.lease_settings, self.arguments(), claim)
        return None

    def open(
        self,
        header: list[str],
        ask: Ask,
        get_scope: Callable[[], object],
        read: Callable[[], StoredRequest | None],
    ) -> Answer | None:
        """Read the request and `begin`, for a synchronous framework."""
        key = read_key(header, self.options, ask)
        scope = None if key is None else self.name_user(get_scope)
        if scope is None:
            return None
        replay = run_now(self.begin(Keyed.of(key, scope, read(), self.options, ask)))
        if self.spender:
            self.spender.start()
        return replay

    def arguments(self) -> Begin:
        return super().arguments()._replace(is_durable=False)

    def watching(self) -> AbstractContextManager[None]:
        """Goes around the application's code."""
        watcher = self.spender or self._nobody
        return watcher.watching() if watcher else nullcontext()

    @property
    def is_open(self) -> bool:
        return self.spender is not None and not self.spender.is_finished

    def start_copy(self, status: int, headers: Iterable[tuple[str, str]]) -> bool:
        """Return whether the client would take the response for whole, as `copy` does."""
        self.status, self._headers, self._body = status, list(headers), bytearray()
        lengths = [value for name, value in self._headers if name.lower() == "content-length"]
        self._bytes_left = int(lengths[0]) if lengths and lengths[0].isdecimal() else float("inf")
        return status in (204, 304) or self._bytes_left == 0

    def copy(self, chunk: bytes) -> bool:
        self._bytes_left -= len(chunk)
        if self._body is not None:
            self._body += chunk
            if len(self._body) > MAX_STREAM:
                logger.error("A response of more than %d bytes cannot be stored.", MAX_STREAM)
                self._body = None
        return self._bytes_left <= 0

    async def end(self, is_whole: bool) -> None:
        """Store the copy, or free the key. The work is done by now, so this raises nothing."""
        spender = self.spender
        if not (spender and self.is_open):
            return
        status = self.status or 500
        await spender.close(may_go_on=status >= 500 or status == 408)
        try:
            if not await self._store(spender, status, is_whole):
                await spender.release()
        except Exception:
            logger.exception("Could not store the response for the key %r.", spender.key)
            try:
                if not await spender.give_up():
                    await spender.release()
            except Exception:
                logger.warning("Could not release the key %r.", spender.key, exc_info=True)
        self.report()

    async def _store(self, spender: Spender, status: int, is_whole: bool) -> bool:
        """Return false if the key is spent and there is no answer to store."""
        answer = None
        if is_whole and self._body is not None:
            answer = Answer.of(status, self._headers, bytes(self._body))
        is_kept = answer and (
            spender.is_spent
            or ((status < 400 or spender.has_given_key) and self.options.takes_as_final(answer))
        )
        if not is_kept and await spender.give_up():
            return True
        if answer:
            answer.require_sendable()
            await self.db.fetch_apart(
                answer.finish(spender.key, spender.scope, spender.claim.token)
            )
            self.outcome = "new"
        return answer is not None


class Copier:
    """The chunks of a stream, for a synchronous framework. The view's code still runs in them."""

    def __init__(self, passage: Passage, chunks: Iterable[bytes], close: Callable[[], Any]) -> None:
        self._passage, self._chunks, self._close = passage, iter(chunks), close

    def __iter__(self) -> "Copier":
        return self

    def __next__(self) -> bytes:
        try:
            with self._passage.watching():
                chunk = next(self._chunks)
        except BaseException as error:
            run_now(self._passage.end(is_whole=isinstance(error, StopIteration)))
            raise
        if self._passage.copy(chunk):
            run_now(self._passage.end(is_whole=True))
        return chunk

    def close(self) -> None:
        try:
            with self._passage.watching():
                self._close()
        finally:
            run_now(self._passage.end(is_whole=False))
