"""The part of a message that is worth keeping."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from tiered_memory.recall.prompt import CLOSING, OPENING

Content: TypeAlias = str | list[Any]

_MARK = OPENING.strip()


def text_of(content: object) -> str:
    """The text of a message's content, which may be a list of parts. Images and reasoning are left out."""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(_text_of_part, content)))
    return "" if content is None else str(content)


def holds_block(text: str) -> bool:
    return _MARK in text


def without_blocks(text: str) -> str:
    """A model or a tool may repeat a recalled block, and a recall must never be stored again."""
    first, *rest = text.split(_MARK)
    return first + "".join(part.split(CLOSING, 1)[-1] for part in rest)


def _text_of_part(part: object) -> str:
    if isinstance(part, Mapping) and part.get("type", "text") in ("text", "input_text", "output_text"):
        part = part.get("text")
    return part if isinstance(part, str) else ""
