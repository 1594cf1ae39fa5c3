"""All that relies on how LangChain works inside, where it offers no other way.

tests/adapters/test_internals.py fails if any of it moves.
"""

import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import fields
from functools import wraps
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableLambda


def is_injected(message: BaseMessage) -> bool:
    """LangChain marks what a harness writes in the user's role, such as a summary or a skill."""
    return "lc_source" in message.additional_kwargs


def with_result_changed(
    step: RunnableLambda[Any, Any], change: Callable[[Any], Any]
) -> RunnableLambda[Any, Any]:
    """A copy whose function's result goes through `change`. A generator or a coroutine is left alone."""
    function: Any = getattr(step, "func", None)
    if function is None or inspect.isgeneratorfunction(function):
        return step
    changed = copy(step)
    changed.func = wraps(function)(lambda *given, **keywords: change(function(*given, **keywords)))
    return changed


class AmendedRequest(ModelRequest[Any]):
    """A request that is amended again when later middleware, such as a `@dynamic_prompt`, overrides it."""

    amend: Callable[[ModelRequest[Any]], dict[str, Any]]

    @classmethod
    def of(
        cls, request: ModelRequest[Any], amend: Callable[[ModelRequest[Any]], dict[str, Any]]
    ) -> ModelRequest[Any]:
        amended = cls(**{each.name: getattr(request, each.name) for each in fields(request)} | amend(request))
        object.__setattr__(amended, "amend", amend)
        return amended

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return self.of(super().override(**overrides), self.amend)
