"""All that relies on how LangChain works inside, where it offers no other way.

tests/adapters/test_internals.py fails if any of it moves.
"""

import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import fields
from functools import wraps
from typing import Any, Final

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableLambda

from tiered_memory.conversation.text import part_text

_MOST_CACHE_POINTS: Final = 4  # Anthropic's limit for a request


def is_summary(message: BaseMessage) -> bool:
    """`SummarizationMiddleware` writes in the user's role, and marks its message."""
    return message.additional_kwargs.get("lc_source") == "summarization"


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


def with_cache_point(
    messages: list[BaseMessage], at: int, settings: dict[str, Any], tools: list[Any]
) -> list[BaseMessage]:
    """Marks the end of the history, which is before position `at`, if Anthropic's caching is on.

    Anthropic caches only up to a mark. LangChain's own is on the last message, whose block is gone by the
    next turn, so alone it would never be read again.
    """
    control = settings.get("cache_control")
    if not control or at < 1 or messages[at - 1].type == "system":
        return messages
    content = messages[at - 1].content
    *parts, last = content if isinstance(content, list) and content else [content]
    marked: list[Any] = [
        part for message in messages if isinstance(message.content, list) for part in message.content
    ]
    marked += [tool if isinstance(tool, dict) else getattr(tool, "extras", None) for tool in tools]
    points = 1 + sum(isinstance(each, dict) and "cache_control" in each for each in marked)
    if points >= _MOST_CACHE_POINTS or not part_text(last):
        return messages
    last = {"cache_control": control} | (last if isinstance(last, dict) else {"type": "text", "text": last})
    return [
        *messages[: at - 1],
        messages[at - 1].model_copy(update={"content": [*parts, last]}),
        *messages[at:],
    ]
