"""Makes a job's guard usable both in a `with` statement and as a decorator."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from datetime import timedelta
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, Generic, ParamSpec, TypeVar

from .._coroutines import AsSync
from .._db.database import Database
from .._lease.public import LeaseState
from .._lease.settings import LeaseSettings
from . import run
from .run import Attempt, Job, Key, LeasedOptions, OnceOptions

P = ParamSpec("P")
T = TypeVar("T", bound=Attempt | LeaseState)

# The arguments of a Block or an AsyncBlock.
Parts = tuple[Job, Callable[[Job], AbstractAsyncContextManager[Any]]]


class Block(Generic[T]):
    def __init__(self, job: Job, start: Callable[[Job], AbstractAsyncContextManager[T]]) -> None:
        self._job = job
        self._start: Callable[[Job], AsSync[T]] = lambda job: AsSync(start(job))

    def __enter__(self) -> T:
        self._manager = self._start(self._job)
        return self._manager.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._manager.__exit__(*exception)

    def __call__(self, function: Callable[P, object]) -> Callable[P, Any]:
        if any(is_lazy(function) for is_lazy in _LAZY):
            raise TypeError(
                "This function would do its work after the guard has ended. Guard an async"
                " function with idempotency_pg.aio or an AsyncSession, and a generator not at all."
            )

        @wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            with self._start(self._job.for_call(function, args, kwargs)) as attempt:
                if attempt.is_new:
                    attempt._return(function(*args, **kwargs))
            return attempt.result

        return guarded


_LAZY: list[Callable[[object], bool]] = [
    iscoroutinefunction,
    isgeneratorfunction,
    isasyncgenfunction,
]


class AsyncBlock(Generic[T]):
    def __init__(self, job: Job, start: Callable[[Job], AbstractAsyncContextManager[T]]) -> None:
        self._job, self._start = job, start

    async def __aenter__(self) -> T:
        self._manager = self._start(self._job)
        return await self._manager.__aenter__()

    async def __aexit__(self, *exception: Any) -> None:
        await self._manager.__aexit__(*exception)

    def __call__(
        self, function: Callable[P, Awaitable[object]]
    ) -> Callable[P, Coroutine[Any, Any, Any]]:
        if not iscoroutinefunction(function):
            raise TypeError(
                "An asynchronous connection guards only functions written with async def."
            )

        @wraps(function)
        async def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with self._start(self._job.for_call(function, args, kwargs)) as attempt:
                if attempt.is_new:
                    attempt._return(await function(*args, **kwargs))
            return attempt.result

        return guarded


def once(connect: Callable[[], Database], key: Key, scope: Key, options: OnceOptions) -> Parts:
    return Job(key, scope, **options), lambda job: run.once(connect(), job)


def leased(
    connect: Callable[[], Database], key: Key, scope: Key, lease: timedelta, options: LeasedOptions
) -> Parts:
    of_job: dict[str, Any] = dict(options)
    names = of_job.keys() & {each.name for each in fields(LeaseSettings)}
    of_lease = {name: of_job.pop(name) for name in names}
    job = Job(key, scope, **of_job)
    return job, lambda job: run.leased(connect(), job, LeaseSettings(lease, **of_lease))
