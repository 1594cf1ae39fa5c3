"""Which cache marks a LangChain model takes, and how many more its request has room for."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from langchain_core.messages import BaseMessage
from langchain_core.runnables.base import RunnableBindingBase

from langchain_tiered_memory.messages import FORMAT
from tiered_memory.conversation import caching

_MOST_MARKS: Final = 4  # with the provider's own. Anthropic refuses a fifth, and OpenAI does not write it
_FIRST_WITH_BREAKPOINTS: Final = [5, 6]  # earlier models refuse one


def with_cache_marks(
    messages: Sequence[BaseMessage], model: Any, settings: Mapping[str, Any], tools: Sequence[Any] = ()
) -> list[BaseMessage]:
    """Ours are set afresh, since later middleware may have added its own, or chosen another model."""
    while isinstance(model, RunnableBindingBase):
        model, settings = model.bound, {**model.kwargs, **settings}
    settings = {**getattr(model, "model_kwargs", {}), **settings}
    bare = [caching.unmarked(message, FORMAT) for message in messages]
    tools = [getattr(tool, "extras", tool) for tool in (*tools, *(settings.get("tools") or ()))]
    everything = [tools, *(message.content for message in bare)]
    if control := settings.get(caching.ANTHROPICS):
        room = _MOST_MARKS - 1 - _count(caching.ANTHROPICS, everything)
        return caching.marked(bare, FORMAT, "anthropic", room, **control)
    if _takes_breakpoints(model, settings):  # LangChain translates for the Responses API
        room = _MOST_MARKS - 1 - _count(caching.OPENAIS, everything)
        return caching.marked(bare, FORMAT, "chat_completions", room)
    return bare


def _takes_breakpoints(model: Any, settings: Mapping[str, Any]) -> bool:
    if settings.get("prompt_cache_options") or getattr(model, "prompt_cache_options", None):
        return True
    family, _, rest = str(settings.get("model") or getattr(model, "model_name", "")).partition("-")
    version = rest.partition("-")[0].split(".")
    is_numbered = len(version[0]) == 1 and all(map(str.isdecimal, version))  # Azure has a "gpt-35"
    return family == "gpt" and is_numbered and list(map(int, version)) >= _FIRST_WITH_BREAKPOINTS


def _count(key: str, value: object) -> int:
    if isinstance(value, dict):
        return bool(value.get(key)) + _count(key, list(value.values()))
    return sum(_count(key, each) for each in value) if isinstance(value, list) else 0
