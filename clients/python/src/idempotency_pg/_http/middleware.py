"""The middleware's runner. The application's transactions stay its own, and one spends the key.

The response goes to the client as the application writes it. Only its end waits for `end`.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

from .._context import within
from .._coroutines import run_now
from .._db.database import Server
from .._lease.spender import NOBODY, Nobody, Spender
from .._log import logger
from .._options import MiddlewareOptions, Options, checked
from .._sql.errors import is_transient
from .answer import MAX_STREAM, Answer
from .incoming import Incoming
from .key import as_text, names_nobody, read_key
from .runner import Runner


def middleware_options(given: MiddlewareOptions) -> Options:
    lease, max_body = timedelta(seconds=30), 10 * 1024 * 1024
    return checked(MiddlewareOptions, given, required=False, lease=lease, max_body=max_body)


class Passage(Runner):
    """One request that may have a key, on its way through the middleware."""

    def __init__(self, incoming: Incoming, db: Server) -> None:
        super().__init__(incoming)
        self.db = db
        self.spender: Spender | None = None
        self.nobody: Nobody | None = None
        self._headers: list[tuple[str, str]] = []
        self._body: bytearray | None = None
        self._bytes_left: float = float("inf")

    async def read(self, get_scope: Callable[..., object]) -> bool:
        """Return whether there is a key to claim."""
        if (key := await read_key(self.incoming)) is None:
            return False
        scope = cause = None
        try:
            scope = await self.incoming.ask(get_scope)
        except Exception as error:
            if is_transient(cause := error):  # Any other may stand for bad credentials.
                raise
        if names_nobody(as_text(scope, "scope")):
            self.nobody = Nobody(cause)
        else:
            await self.identify(key, str(scope))
        return not self.nobody

    async def begin(self) -> Answer | None:
        """Return a replay, or None if the application is to run. Raises a Problem to refuse.

        The caller starts the spender, since a request that is cancelled here could not stop it.
        """
        assert self.arguments
        self.arguments = self.arguments._replace(is_durable=False)
        try:
            claim = await self.claim()
        except Exception as error:
            refused = self.refused(error)
            self.report()
            raise refused from refused.__cause__
        if claim.outcome == "replay":
            self.report()
            return Answer.replay(claim)
        self.spender = Spender(self.db, self.options, self.arguments, claim)
        return None

    def open(self, get_scope: Callable[..., object]) -> Answer | None:
        """`read` and `begin`, for a synchronous framework."""
        replay = run_now(self.begin()) if run_now(self.read(get_scope)) else None
        if self.spender:
            self.spender.start()
        return replay

    def watching(self) -> AbstractContextManager[None]:
        """Goes around the application's code."""
        spender, holder = self.spender or self.nobody, self.spender or NOBODY
        return within(spender=spender, holder=holder, is_apart=False) if spender else nullcontext()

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

    async def end(self, is_whole: bool, is_early: bool = False) -> None:
        """Store the copy, or free the key. The work is done by now, so this raises nothing.

        It is early if a stream has given its last byte, but has not ended.
        """
        spender = self.spender
        if not (spender and self.is_open):
            return
        status = self.status or 500
        await spender.close(may_go_on=is_early or status >= 500 or status == 408)
        try:
            if not await self._store(spender, status, is_whole):
                await spender.release()
        except Exception:
            logger.exception("Could not store the response for the key %r.", spender.claim.key)
            try:
                if not await spender.give_up():
                    await spender.release()
            except Exception:
                logger.warning("Could not release the key %r.", spender.claim.key, exc_info=True)
        self.report()

    async def _store(self, spender: Spender, status: int, is_whole: bool) -> bool:
        """Return false if the key is spent and there is no answer to store."""
        answer = None
        if is_whole and self._body is not None:
            answer = Answer.of(status, self._headers, bytes(self._body))
        # A client follows a 307 or 308 with the same key.
        may_keep = (status < 400 and status not in (307, 308)) or spender.has_given_key
        is_final = self.options["is_final"]
        is_kept = answer and (spender.is_spent or (may_keep and answer.is_final(is_final)))
        if not is_kept and await spender.give_up():
            return True
        if answer:
            answer.require_sendable()
            await self.db.fetch_apart(answer.finish(spender.claim))
            self.outcome, spender.is_spent = "new", True  # No retry reaches a later write.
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
            run_now(self._passage.end(is_whole=True, is_early=True))
        return chunk

    def close(self) -> None:
        try:
            with self._passage.watching():
                self._close()
        finally:
            run_now(self._passage.end(is_whole=False))
