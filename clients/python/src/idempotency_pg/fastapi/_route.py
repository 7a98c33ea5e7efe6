"""The route class, which reads the request first and sends the response last."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import RunVar
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from .._http.problem import refuse
from .._http.runner import TryAgain
from ._exchange import SETTINGS, Exchange, Replay, Settings, current_exchange
from ._find_session import NEEDS_SESSION
from ._openapi import with_key_and_refusals
from ._response import handle_exception, to_answer, to_response
from ._signature import sessions_among

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

# By id. A view that is decorated after it was registered would silently have no guard.
unguarded_views: WeakValueDictionary[int, Callable[..., Any]] = WeakValueDictionary()

_admission: RunVar[anyio.Semaphore] = RunVar("idempotency_pg")

# The member of a scope through which the middleware asks whether a route has its own guard.
_PROBE = "idempotency_pg"


class IdempotentRoute(APIRoute):
    """The route class for views with `@idempotent`. It leaves other views as they are."""

    any_is_guarded = False

    def __init__(self, path: str, endpoint: Callable[..., Any], **arguments: Any) -> None:
        if settings := getattr(endpoint, SETTINGS, None):
            arguments["openapi_extra"] = with_key_and_refusals(endpoint, settings, arguments)
            if not settings.may_have_session:
                own = list(arguments.get("dependencies") or ())
                offers = [Depends(_offer(marker)) for marker in sessions_among(own)]
                if not offers:
                    raise TypeError(f"The view {settings.name} cannot be guarded. {NEEDS_SESSION}")
                arguments["dependencies"] = [*own, *offers]
            IdempotentRoute.any_is_guarded = True
        super().__init__(path, endpoint, **arguments)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child = super().matches(scope)
        if match is Match.FULL and _PROBE in scope:
            scope[_PROBE].append(hasattr(self.endpoint, SETTINGS))
        return match, child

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
                response: Response = refuse(error, settings.options, to_response)
                return response

        return guarded


def has_own_guard(scope: Scope) -> bool:
    """A guard that this cannot find takes the key from the middleware later."""
    found: list[bool] = []
    routes = getattr(scope.get("app"), "routes", ()) if IdempotentRoute.any_is_guarded else ()
    probe = {**scope, _PROBE: found}
    while routes:
        matches = ((route, *route.matches(probe)) for route in routes)
        route, _, child = next((each for each in matches if each[1] is Match.FULL), (None, 0, {}))
        routes, probe = getattr(route, "routes", ()) if not found else (), {**probe, **child}
    return any(found)


def _offer(marker: Any) -> Callable[..., object]:
    async def offer(value: Any = marker) -> None:
        current_exchange().offered.append(value)

    return offer


async def _respond(request: Request, handler: Handler, settings: Settings) -> Response:
    exchange = Exchange(settings, request)
    runner = exchange.runner
    await exchange.read()
    async with nullcontext() if settings.is_async else _admit():
        try:
            with runner.watch.watching(exchange=exchange):
                try:
                    response = await handler(request)
                except Exception as error:
                    may_answer = runner.may_answer_with(error)
                    if not (handled := may_answer and await handle_exception(request, error)):
                        raise
                    response = handled
                if not runner.watch.has_started:
                    return response  # An outer decorator has answered in place of the view.
                background, response.background = response.background, None
                answer = await to_answer(response, request)
            response = to_response(await exchange.run(exchange.conclude(answer)))
        except (Exception, TryAgain) as error:
            return to_response(await exchange.run(runner.fail(error)))
        finally:
            await exchange.close()
    response.background = background if runner.is_done else None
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
