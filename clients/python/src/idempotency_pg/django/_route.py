"""A guarded view, and what it does with one request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpResponseBase

from .._db.django.database import DjangoDatabase
from .._http.answer import Answer
from .._http.leased import runner_for
from .._http.options import Options
from .._http.request import StoredRequest
from .._http.runner import Keyed, read_route_key
from ._request import key_header, read_scope, read_stored
from ._response import to_answer, to_response

# The attribute of a guarded view that holds its Route.
ROUTE = "_idempotency_pg_route"


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    scope: Callable[[Any], object]
    options: Options
    using: str

    def refusing(self, respond: Callable[[], HttpResponseBase]) -> HttpResponseBase:
        """Answer for the exceptions that are the guard's to answer."""
        try:
            return respond()
        except Exception as error:
            return self.options.refuse(error, to_response)

    def respond(
        self,
        request: Any,
        call_view: Callable[[], object],
        render: Callable[[Any], HttpResponseBase],
        stored: StoredRequest | None = None,
    ) -> HttpResponseBase:
        """`stored` is for a framework that needs the body before the guard's turn comes."""

        def ask(function: Callable[[Any], object]) -> object:
            return function(request)

        async def as_answer(result: object) -> Answer:
            return to_answer(render(result))

        def view() -> tuple[HttpResponseBase, Answer]:
            response = render(call_view())
            return response, to_answer(response)

        options = self.options
        stored = stored or read_stored(request, options)
        key = read_route_key(key_header(request, options), options, ask)
        keyed = Keyed.of(key, read_scope(request, self.scope), stored, options, ask)
        db = DjangoDatabase(self.using, options.isolation, frees_pool=True)
        sent = runner_for(options, self.name, as_answer).respond(db, keyed, view)
        return to_response(sent) if isinstance(sent, Answer) else sent
