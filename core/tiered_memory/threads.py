"""Async twins, without a second copy of any logic."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

Owner = TypeVar("Owner")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_thread(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Coroutine[Any, Any, Result]]:
    """The async twin of a method, which runs it in a thread so that the event loop is never blocked."""

    @functools.wraps(method)
    async def twin(self: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # By name, so that a subclass's override is the one that runs.
        bound: Callable[Arguments, Result] = getattr(self, method.__name__)
        return await asyncio.to_thread(bound, *args, **kwargs)

    twin.__name__ = f"a{method.__name__}"
    return twin
