"""A scope for the middleware, which runs before FastAPI's dependencies."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import Depends, FastAPI, Request

from .._http.request import matches

_ASKER = "idempotency_pg.asker"


def user_id(
    dependency: Callable[..., Any], *, public: Sequence[str] = ()
) -> Callable[[Request], Awaitable[object]]:
    """Name the user by the id of what a dependency returns, or by that value if it has no `id`.

    A request with a key then runs the dependency twice. Paths that match a pattern in `public`,
    such as a sign-up, share one scope instead.
    """
    if isinstance(public, str):
        raise TypeError(f"public must be a list of patterns, as in [{public!r}].")

    async def as_in_the_application(request: Request) -> None:
        request.scope["app"] = request.scope[_ASKER]["app"]

    async def note(request: Request, user: Any = Depends(dependency)) -> None:  # noqa: B008
        request.scope[_ASKER]["user"] = getattr(user, "id", user)

    async def drop(_message: object) -> None: ...

    # FastAPI's one public way to run a dependency is to serve a request.
    inner = FastAPI(openapi_url=None, dependencies=[Depends(as_in_the_application)])
    inner.add_api_route("/{_:path}", note, methods=["POST", "PUT", "PATCH", "DELETE"])

    async def scope(request: Request) -> object:
        if matches(request.scope["path"], public):
            return "public"
        asker = {"app": request.app}
        inner.dependency_overrides = getattr(request.app, "dependency_overrides", {})
        await inner({**request.scope, _ASKER: asker}, request.receive, drop)
        return asker.get("user")

    return scope
