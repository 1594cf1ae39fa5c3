"""Where the block goes among a request's messages, in any framework's message type.

Providers cache the start of a prompt, and strict chat templates take one system message and alternating
roles. So by default the block goes at the very end, with the user's message.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, Protocol, TypeAlias, TypeVar

from tiered_memory.conversation.text import Content, kind_of, mended, own_words, part_text, parts_of
from tiered_memory.conversation.turns import NO_ANSWER, Said
from tiered_memory.recall.prompt import holds_block

M = TypeVar("M")
Placement: TypeAlias = Literal["user", "system"]

ACKNOWLEDGEMENT: Final = "Understood."

_THINKING: Final = ("thinking", "redacted_thinking", "reasoning_content")


class Format(Protocol[M]):
    """A framework's message type. Content is a text, or a list of parts such as {"type": "text", ...}."""

    def read(self, message: M) -> Said: ...
    def write(self, said: Said) -> M: ...  # the message itself, if it was read from one
    def content(self, message: M) -> Content: ...
    def with_content(self, message: M, content: Content) -> M: ...


def in_system(messages: Sequence[M], format: Format[M], block: str) -> list[M]:
    """The block ends the first system message, or else is one."""
    for at, message in enumerate(messages):
        if format.read(message).role == "system":
            return [*messages[:at], joined(message, format, block), *messages[at + 1 :]]
    return [format.write(Said("system", block)), *messages]


def ending(history: Sequence[M], format: Format[M], block: str, placement: Placement) -> list[M]:
    """For a host that adds the user's message itself: the block is a turn of its own, just before it."""
    if not block:
        return list(history)
    if placement == "system":
        return in_system(history, format, block)
    return [*history, format.write(Said("user", block)), format.write(Said("assistant", ACKNOWLEDGEMENT))]


def joined(message: M, format: Format[M], text: str, *, first: bool = False) -> M:
    """Text stays text, since not every server takes a list of parts."""
    content = format.content(message)
    if isinstance(content, str):
        both = (text, content) if first else (content, text)
        return format.with_content(message, "\n\n".join(filter(None, both)))
    is_responses_api = any(kind_of(part) in ("input_text", "input_image", "input_file") for part in content)
    part = {"type": "input_text" if is_responses_api else "text", "text": text}
    return format.with_content(message, [part, *content] if first else [*content, part])


def without_thinking(message: M, format: Format[M]) -> M:
    parts = parts_of(format.content(message))
    kept = [part for part in parts if not _is_thinking(part)]
    if len(kept) == len(parts):
        return message
    return format.with_content(message, kept if kept or format.read(message).role == "call" else NO_ANSWER)


def sendable(message: M, format: Format[M]) -> M:
    """A client cannot encode half an emoji, and one in a history would fail every later request."""
    if mended(text := format.read(message).text) == text:
        return message
    content = format.content(message)
    whole = mended(content) if isinstance(content, str) else list(map(_mended_part, content))
    return format.with_content(message, whole)


def without_old_blocks(messages: Sequence[M], format: Format[M]) -> list[M]:
    """Messages that we returned, as they were before we added a block. Callers may hand them back."""
    kept: list[M] = []
    was_block = False
    for message in messages:
        said = format.read(message)
        acknowledges, was_block = was_block and said[:2] == ("assistant", ACKNOWLEDGEMENT), False
        if said.role in ("user", "system") and holds_block(said.text):
            content = _own_content(format.content(message))
            message, was_block = format.with_content(message, content), not content
        if not (was_block or acknowledges):
            kept.append(message)
    return kept


def _mended_part(part: Any) -> Any:
    if isinstance(part, Mapping) and (text := part_text(part)):
        return {**part, "text": mended(text)}
    return mended(part) if isinstance(part, str) else part


def _own_content(content: Content) -> Content:
    if isinstance(content, str):
        return own_words(content)
    kept = []
    for part in content:
        if not holds_block(text := part_text(part) or ""):
            kept.append(part)
        elif rest := own_words(text):
            kept.append(rest if isinstance(part, str) else {**part, "text": rest})
    return kept


def _is_thinking(part: object) -> bool:
    """Only signed reasoning. OpenAI's is bound to no prefix, and a reply sent without it is refused."""
    kind, fields = kind_of(part), part if isinstance(part, Mapping) else {}
    if kind == "non_standard":
        return _is_thinking(fields.get("value"))
    return kind in _THINKING or (kind == "reasoning" and "signature" in (fields.get("extras") or {}))
