"""The route class, which reads the request first and sends the response last."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import RunVar
from fastapi import Request, Response
from fastapi.routing import APIRoute

from .._db.sqlalchemy.leased import LeasedView
from .._db.sqlalchemy.view import as_problem
from .._http.leased import TryAgain
from .._http.problem import problem_answer
from ._exchange import SETTINGS, Exchange, Replay, Settings, serving
from ._openapi import with_key_and_refusals
from ._request import read_arguments
from ._response import handle_exception, to_answer, to_response

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

# By id. A view that is decorated after it was registered would silently have no guard.
unguarded_views: WeakValueDictionary[int, Callable[..., Any]] = WeakValueDictionary()

_admission: RunVar[anyio.Semaphore] = RunVar("idempotency_pg")


class IdempotentRoute(APIRoute):
    """The route class for views with `@idempotent`. It leaves other views as they are."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **arguments: Any) -> None:
        if settings := getattr(endpoint, SETTINGS, None):
            arguments["openapi_extra"] = with_key_and_refusals(endpoint, settings, arguments)
        super().__init__(path, endpoint, **arguments)

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()
        settings: Settings | None = getattr(self.endpoint, SETTINGS, None)
        if settings is None:
            unguarded_views[id(self.endpoint)] = self.endpoint
            return handler

        async def guarded(request: Request) -> Response:
            try:
                return await _respond(request, handler, settings)
            except Replay as replay:
                return to_response(replay.answer)
            except Exception as error:
                if (problem := as_problem(error, settings.options)) is None:
                    raise
                if settings.format_problem:
                    return settings.format_problem(problem)
                return to_response(problem_answer(problem))

        return guarded


async def _respond(request: Request, handler: Handler, settings: Settings) -> Response:
    exchange = Exchange(settings, request, await read_arguments(request, settings.options))
    view = exchange.view
    async with nullcontext() if settings.is_async else _admit():
        try:
            with serving(exchange):
                try:
                    response = await handler(request)
                except Exception as error:
                    if not view.may_answer_with(error):
                        raise
                    if (handled := await handle_exception(request, error)) is None:
                        raise
                    if handled.status_code >= 400:
                        return handled
                    response = handled
                if view.guard is None:
                    return response  # An outer decorator has answered in place of the view.
                background, response.background = response.background, None
                answer = await to_answer(response, request)
            replay, done = await exchange.run(partial(view.settle, answer))
        except (Exception, TryAgain) as error:
            if not isinstance(view, LeasedView):
                raise
            return to_response(await exchange.run(partial(view.fail, error)))
        finally:
            await exchange.close()
    response = to_response(replay or answer)
    response.background = background if done else None
    return response


def _admit() -> AbstractAsyncContextManager[object]:
    """Let in no more requests than there are threads.

    FastAPI serializes a response in a thread, while the guard still holds its connection. If every
    thread were waiting for a connection, all would stall until the pool's timeout.
    """
    semaphore = _admission.get(None)
    if semaphore is None:
        threads = anyio.to_thread.current_default_thread_limiter().total_tokens
        _admission.set(semaphore := anyio.Semaphore(int(min(threads, 1e6)), fast_acquire=True))
    return semaphore
