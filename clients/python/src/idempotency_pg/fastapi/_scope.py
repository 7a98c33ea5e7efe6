"""A scope for the middleware, which runs before FastAPI's dependencies."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import Depends, FastAPI, Request
from starlette.types import Message

from .._http.request import matches

_ASKER = "idempotency_pg.asker"


def user_id(
    dependency: Callable[..., Any], *, public: Sequence[str] = ()
) -> Callable[[Request], Awaitable[object]]:
    """Name the user by the id of what a dependency returns, or by that value if it has no `id`.

    That id must differ between tenants. A request with a key runs the dependency twice, and the
    first run has no path parameters. Paths that match a pattern in `public` share one scope.
    """
    if isinstance(public, str):
        raise TypeError(f"public must be a list of patterns, as in [{public!r}].")

    async def as_in_the_application(request: Request) -> None:
        request.scope["app"] = request.scope[_ASKER]["app"]

    def note(request: Request, user: Any = Depends(dependency)) -> None:  # noqa: B008
        # In a thread, since an ORM may load the id.
        request.scope[_ASKER]["user"] = getattr(user, "id", user)

    # FastAPI's one public way to run a dependency is to serve a request.
    inner = FastAPI(openapi_url=None, dependencies=[Depends(as_in_the_application)])
    inner.add_api_route("/{_:path}", note, methods=["POST", "PUT", "PATCH", "DELETE"])

    async def scope(request: Request) -> object:
        if matches(request.scope["path"], public):
            return "public"
        asker, sent = {"app": request.app}, list[Message]()

        async def keep(message: Message) -> None:
            sent.append(message)

        # What the dependency leaves in the state may belong to a session that is then closed.
        own = {"state": dict(request.scope.get("state", {})), _ASKER: asker}
        inner.dependency_overrides = getattr(request.app, "dependency_overrides", {})
        await inner({**request.scope, **own}, request.receive, keep)
        if "user" not in asker:
            raise LookupError(f"The dependency answered with the status {sent[0]['status']}.")
        return asker["user"]

    return scope
