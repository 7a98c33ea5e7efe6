"""A guarded view, and what it does with one request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.http import HttpResponseBase

from .._db.django.database import DjangoDatabase
from .._http.answer import Answer
from .._http.incoming import Incoming
from .._http.leased import runner_for
from .._http.problem import refuse
from .._options import Options
from ._request import read_scope
from ._response import to_answer, to_response

# The attribute of a guarded view that holds its Route.
ROUTE = "_idempotency_pg_route"


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    scope: Callable[[Any], object]
    options: Options
    using: str

    def respond(
        self, incoming: Incoming, call_view: Callable[[], object], render: Callable[[Any], Any]
    ) -> HttpResponseBase:
        def view() -> tuple[HttpResponseBase, Answer]:
            response = render(call_view())
            return response, to_answer(response)

        runner = runner_for(incoming, self.name, lambda result: to_answer(render(result)))
        connect = partial(DjangoDatabase, self.using, self.options["isolation"], frees_pool=True)
        try:
            sent = runner.respond(connect, partial(read_scope, self.scope, incoming.request), view)
        except Exception as error:
            return refuse(error, self.options, to_response)
        return to_response(sent) if isinstance(sent, Answer) else sent
