"""The middleware."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.http import HttpRequest, HttpResponseBase
from django.utils.module_loading import import_string

from .._coroutines import run_now
from .._db.django.database import DjangoDatabase, is_in_own_transaction
from .._http.incoming import Incoming
from .._http.middleware import Copier, Passage, middleware_options
from .._http.problem import refuse
from .._options import FUNCTIONS
from .._sql.errors import TransactionError
from ._request import DjangoIncoming, read_scope
from ._response import headers_of, to_response
from ._urls import has_own_guard

_FUNCTIONS = *FUNCTIONS, "scope", "request", "skip"


class IdempotencyMiddleware:
    """Guards every request that has a key. List it after the ones that authenticate.

    Its options are in `settings.IDEMPOTENCY_PG`, where a function may be named by its dotted path:

        IDEMPOTENCY_PG = {"scope": "idempotency_pg.django.user_id"}
    """

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        given: Any = {
            name: import_string(value) if name in _FUNCTIONS and isinstance(value, str) else value
            for name, value in getattr(settings, "IDEMPOTENCY_PG", {}).items()
        }
        self._scope, self._using = given.pop("scope", None), given.pop("using", "default")
        if not callable(self._scope):
            raise ImproperlyConfigured(
                "The middleware needs a function that names the user, as in IDEMPOTENCY_PG ="
                ' {"scope": "idempotency_pg.django.user_id"}.'
            )
        if connections[self._using].vendor != "postgresql":
            raise ImproperlyConfigured(f"The database {self._using!r} must be PostgreSQL.")
        self._options, self.get_response = middleware_options(given), get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        incoming = DjangoIncoming(request, self._options, for_view=False)
        if not incoming.may_be_guarded:
            return self.get_response(request)
        if self._is_async:
            return self._respond_async(incoming)
        return self._respond(incoming, self.get_response)

    async def _respond_async(self, incoming: Incoming) -> HttpResponseBase:
        respond = sync_to_async(self._respond)
        task = asyncio.ensure_future(respond(incoming, async_to_sync(self.get_response)))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            # The client has left. Its retry needs the response, so the view goes on to the end.
            await sync_to_async((await task).close)()
            raise

    def _respond(self, incoming: Incoming, get_response: Callable[[HttpRequest], Any]) -> Any:
        request = incoming.request
        if not run_now(incoming.is_for_middleware()) or has_own_guard(request):
            return get_response(request)
        passage = Passage(incoming, DjangoDatabase(self._using))
        try:
            _require_no_transaction()
            if replay := passage.open(partial(read_scope, self._scope)):
                return to_response(replay)
        except Exception as error:
            return refuse(error, self._options, to_response)
        try:
            with passage.watching():
                response = get_response(request)
        except BaseException:
            run_now(passage.end(is_whole=False))
            raise
        return _copied(passage, response) if passage.is_open else response


def _require_no_transaction() -> None:
    """Its commit would come after the key's end, where it could not spend the key."""
    for each in connections.all(initialized_only=True):
        is_always_manual = not (each.in_atomic_block or each.settings_dict["AUTOCOMMIT"])
        if not is_always_manual and is_in_own_transaction(each):
            raise TransactionError(
                f"An earlier middleware has opened a transaction on the database {each.alias!r}, so"
                " a retry could repeat its writes. List IdempotencyMiddleware before that one."
            )


def _copied(passage: Passage, response: Any) -> Any:
    is_whole = passage.start_copy(response.status_code, headers_of(response))
    if is_whole or not response.streaming:
        passage.copy(b"" if response.streaming else response.content)
        run_now(passage.end(is_whole=True))
    elif response.is_async:
        response.streaming_content = _AsyncCopier(passage, response.streaming_content)
    else:
        response.streaming_content = Copier(passage, response.streaming_content, bool)
    return response


class _AsyncCopier:
    def __init__(self, passage: Passage, chunks: AsyncIterator[bytes]) -> None:
        self._passage, self._chunks = passage, chunks
        self._end = sync_to_async(partial(self.close, True))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while True:
                with self._passage.watching():
                    chunk = await anext(self._chunks, None)
                if chunk is None or self._passage.copy(chunk):
                    await self._end(chunk is not None)
                if chunk is None:
                    return
                yield chunk
        finally:
            await sync_to_async(self.close)()

    def close(self, is_whole: bool = False, is_early: bool = False) -> None:
        run_now(self._passage.end(is_whole, is_early))
