"""The user's chat model, as a function from a prompt to its answer."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

Llm: TypeAlias = Callable[[str], str]


def as_llm(source: Any) -> Llm | None:
    if source is None:
        return None
    if hasattr(source, "invoke"):  # LangChain; the tag keeps our tokens out of the user's stream
        return lambda prompt: _text(source.invoke(prompt, {"tags": ["nostream"]}))
    if hasattr(source, "complete"):  # LlamaIndex
        return lambda prompt: _text(source.complete(prompt))
    if callable(source):
        return lambda prompt: _text(source(prompt))
    raise ValueError("must be a LangChain or LlamaIndex model, or a function from a prompt to text")


def _text(answer: Any) -> str:
    if inspect.iscoroutine(answer):
        answer = asyncio.run(answer)
    return str(getattr(answer, "text", answer))
