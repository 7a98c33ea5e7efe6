"""A guarded view, and what it does with one request."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django.db import connections
from django.http import HttpResponseBase

from .._db.django import ViewTransaction, query_text
from .._db.strays import Strays
from .._http.guard import Guard, anonymous_scope, as_problem
from .._http.key import read_key
from .._http.options import Options
from .._http.problem import Problem, problem_answer
from .._http.request import Arguments
from .._lease.nesting import in_guarded_view
from .._sql.errors import TransactionError
from . import _leased
from ._request import key_header, read_arguments
from ._response import to_answer, to_response

logger = logging.getLogger("idempotency_pg")

# The attribute of a guarded view that holds its Route.
ROUTE = "_idempotency_pg_route"
UNGUARDED_METHODS = ("GET", "HEAD", "OPTIONS")

_NOBODY = re.compile(r"\b(None|AnonymousUser)\b")


class Route:
    def __init__(
        self,
        name: str,
        scope: Callable[[Any], str],
        options: Options,
        format_problem: Callable[[Problem], HttpResponseBase] | None,
        using: str,
    ) -> None:
        self.name, self.options, self.using = name, options, using
        self.format_problem, self._scope = format_problem, scope
        self._strays = Strays(name, options)
        self._has_warned_of_scope = False

    def refusing(self, respond: Callable[[], HttpResponseBase]) -> HttpResponseBase:
        """Answer for the exceptions that are the guard's to answer."""
        try:
            return respond()
        except Exception as error:
            if (problem := as_problem(error, self.options)) is None:
                raise
            if self.format_problem:
                return self.format_problem(problem)
            return to_response(problem_answer(problem))

    def respond(
        self,
        request: Any,
        call_view: Callable[[], object],
        render: Callable[[Any], HttpResponseBase],
        arguments: Arguments | None = None,
    ) -> HttpResponseBase:
        """`arguments` is for a framework that needs the body before the guard's turn comes."""
        key = read_key(key_header(request, self.options), self.options)
        arguments = arguments or read_arguments(request, self.options)
        scope = self._read_scope(request, key)
        make_guard = partial(Guard, key=key, scope=scope, arguments=arguments)
        if self.options.lease:
            return _leased.respond(
                self.using, self.options, self._strays, make_guard, call_view, render
            )
        transaction = ViewTransaction(self.using, self.options)
        guard = make_guard(transaction, self.options)
        with ExitStack() as stack:
            stack.callback(guard.report)
            stack.callback(transaction.end)
            if replay := guard.begin():
                return to_response(replay)
            with (
                transaction.watching(),
                self._watching_other_databases(key),
                in_guarded_view(self.name),
            ):
                response = render(call_view())
                answer = to_answer(response)
            replay = guard.settle(answer)
            return to_response(replay) if replay else response

    def _read_scope(self, request: Any, key: str | None) -> str:
        scope = self._scope(request)
        if key is None or not isinstance(scope, str) or (scope and not _NOBODY.search(scope)):
            return scope
        # Only a scope that looks like nobody's is worth the query for the user.
        if not getattr(getattr(request, "user", None), "is_anonymous", False):
            return scope
        if _NOBODY.fullmatch(scope) or (not scope and self._scope_reads_user(request)):
            raise anonymous_scope(scope)
        # With a session's key in it, say, it would still be one client's own.
        if scope and not self._has_warned_of_scope:
            self._has_warned_of_scope = True
            logger.warning(
                "The scope of the view %s seems to be made from an anonymous user. Clients that"
                " share a scope can get each other's responses.",
                self.name,
            )
        return scope

    def _scope_reads_user(self, request: Any) -> bool:
        """An anonymous user's name is empty, but so may be a scope that is shared on purpose."""
        names = set()

        class Witness:
            def __getattr__(self, name: str) -> object:
                names.add(name)
                return getattr(request, name)

        self._scope(Witness())
        return "user" in names

    @contextmanager
    def _watching_other_databases(self, key: str | None) -> Iterator[None]:
        refusals: list[TransactionError] = []

        def report(execute: Callable[..., object], sql: object, *rest: Any) -> object:
            connection = rest[-1]["connection"]
            try:
                self._strays.before_statement(
                    query_text(sql, connection),
                    where=f"on the database {connection.alias!r}",
                    cure=f"Make it on the database {self.using!r}, or change the option using.",
                )
            except TransactionError as refusal:
                refusals.append(refusal)
                raise
            return execute(sql, *rest)

        with ExitStack() as stack:
            if key is not None and self._strays.is_watching:
                for alias in connections:
                    if alias != self.using:
                        stack.enter_context(connections[alias].execute_wrapper(report))
            yield
        # A view that went on without the write has done only part of its work.
        if refusals:
            raise refusals[0]
