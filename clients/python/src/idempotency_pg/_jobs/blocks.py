"""Makes a job's guard usable in a `with` or `async with` statement, and as a decorator."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, Generic, ParamSpec, TypeVar

from .._coroutines import T, run_now
from .run import Job

P = ParamSpec("P")
A = TypeVar("A")
Start = Callable[[Job], AbstractAsyncContextManager[Any]]


class Block(Generic[T, A]):
    """`with` gives a T, and `async with` an A."""

    def __init__(self, job: Job, start: Start, is_async: bool) -> None:
        self._job, self._start, self._is_async = job, start, is_async

    def __enter__(self) -> T:
        given: T = run_now(self._enter(is_async=False))
        return given

    def __exit__(self, *exception: Any) -> None:
        run_now(self.__aexit__(*exception))

    async def __aenter__(self) -> A:
        given: A = await self._enter(is_async=True)
        return given

    async def __aexit__(self, *exception: Any) -> None:
        await self._manager.__aexit__(*exception)

    def __call__(self, function: Callable[P, Any]) -> Callable[P, Any]:
        if isgeneratorfunction(function) or isasyncgenfunction(function):
            raise TypeError("A generator, async or not, would do its work after the guard's end.")
        self._require(is_async := iscoroutinefunction(function))

        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            with self._for_call(function, args, kwargs) as attempt:
                if attempt.is_new:
                    attempt._return(function(*args, **kwargs))
            return attempt.result

        async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with self._for_call(function, args, kwargs) as attempt:
                if attempt.is_new:
                    attempt._return(await function(*args, **kwargs))
            return attempt.result

        return wraps(function)(guarded_async if is_async else guarded)

    def _for_call(self, *call: Any) -> "Block[Any, Any]":
        return Block(self._job.for_call(*call), self._start, self._is_async)

    async def _enter(self, is_async: bool) -> Any:
        self._require(is_async)
        self._manager = self._start(self._job)
        return await self._manager.__aenter__()

    def _require(self, is_async: bool) -> None:
        if is_async != self._is_async:
            raise TypeError(
                "The code and its connection must both be async, or neither. For async code, use"
                " idempotency_pg.aio or an AsyncSession."
            )
