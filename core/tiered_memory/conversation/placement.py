"""Where the block goes among a request's messages, in any framework's message type.

Providers cache the start of a prompt, and strict chat templates take one system message and alternating
roles. So by default the block goes at the very end, with the user's message.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, Protocol, TypeAlias, TypedDict, TypeVar

from pydantic import BaseModel

from tiered_memory.conversation.text import Content, mended, own_words, part_text, text_of
from tiered_memory.conversation.turns import NO_ANSWER, Part, Said, speaker_of
from tiered_memory.errors import InvalidInputError
from tiered_memory.recall.prompt import holds_block

M = TypeVar("M")
Placement: TypeAlias = Literal["user", "system"]

ACKNOWLEDGEMENT: Final = "Understood."

_THINKING: Final = ("thinking", "redacted_thinking", "reasoning_content")
_ROLES: Final[dict[str, Part]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: str


class Format(Protocol[M]):
    """A framework's message type. Content is a text, or a list of parts such as {"type": "text", ...}."""

    def read(self, message: M) -> Said: ...
    def write(self, said: Said) -> M: ...
    def content(self, message: M) -> Content: ...
    def with_content(self, message: M, content: Content) -> M: ...


class Dicts:
    """Messages as the providers' SDKs take them."""

    def read(self, message: dict[str, Any]) -> Said:
        if not isinstance(message, Mapping) or (role := _role(message)) is None:
            raise InvalidInputError(f"Each message must be a dict whose role is one of: {', '.join(_ROLES)}.")
        if role == "user" and "content" not in message:
            raise InvalidInputError('A message from the user must have its text or parts under "content".')
        content = self.content(message)
        kinds = {part.get("type") for part in _parts(content) if isinstance(part, Mapping)}
        if message.get("tool_calls") or "tool_use" in kinds:
            role = "call"
        elif "tool_result" in kinds:
            role = "tool"
        return Said(role, text_of(content), speaker_of(message.get("name")) if role == "user" else None)

    def write(self, said: Said) -> dict[str, Any]:
        return {"role": said.role, "content": said.text}

    def content(self, message: dict[str, Any]) -> Content:
        return message.get("content") or ""

    def with_content(self, message: dict[str, Any], content: Content) -> dict[str, Any]:
        return {**message, "content": content}


def as_dicts(message: Content) -> list[dict[str, Any]]:
    """What `messages` and `record` take: one message's content, or a list of whole messages."""
    if isinstance(message, list) and any(map(_is_message, message)):
        # A tool loop appends the SDK's own reply objects, which the SDK itself sends in this form.
        return [
            each.model_dump(mode="json", exclude_unset=True) if isinstance(each, BaseModel) else each
            for each in message
        ]
    if not isinstance(message, str | list):
        raise InvalidInputError(f"message must be a string or a list, not {type(message).__name__}")
    return [{"role": "user", "content": message}]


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
    is_responses_api = any(isinstance(part, Mapping) and "input_" in part.get("type", "") for part in content)
    part = {"type": "input_text" if is_responses_api else "text", "text": text}
    return format.with_content(message, [part, *content] if first else [*content, part])


def without_thinking(message: M, format: Format[M]) -> M:
    parts = _parts(format.content(message))
    kept = [part for part in parts if not _is_thinking(part)]
    if len(kept) == len(parts):
        return message
    return format.with_content(message, kept if kept or format.read(message).role == "call" else NO_ANSWER)


def sendable(message: M, format: Format[M]) -> M:
    """A client cannot encode half an emoji, and one in a history would fail every later request."""
    if mended(text := format.read(message).text) == text:
        return message
    content = format.content(message)
    return format.with_content(
        message, mended(content) if isinstance(content, str) else list(map(_mended_part, content))
    )


def without_old_blocks(messages: Sequence[M], format: Format[M]) -> list[M]:
    """Messages that we returned, as they were before we added a block. Callers may hand them back."""
    kept: list[M] = []
    was_block = False
    for message in messages:
        said = format.read(message)
        if was_block and said.role == "assistant" and said.text == ACKNOWLEDGEMENT:
            was_block = False
            continue
        was_block = False
        if said.role in ("user", "system") and holds_block(said.text):
            content = _own_content(format.content(message))
            message, was_block = format.with_content(message, content), not content
        if not was_block:
            kept.append(message)
    return kept


def _is_message(item: object) -> bool:
    """As opposed to a part of one."""
    return "role" in item if isinstance(item, Mapping) else hasattr(item, "content")


def _role(message: Mapping[str, Any]) -> Part | None:
    if "role" in message:
        return _ROLES.get(str(message["role"]))
    return step_role(message)


def step_role(item: Mapping[str, Any]) -> Part | None:
    """OpenAI's Responses API lists reasoning, calls and results among the messages, with no role."""
    kind = str(item.get("type"))
    if kind.endswith("_call_output"):
        return "tool"
    return "call" if kind == "reasoning" or kind.endswith("_call") else None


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


def _parts(content: Content) -> list[Any]:
    return content if isinstance(content, list) else []


def _is_thinking(part: object) -> bool:
    """Only signed reasoning. OpenAI's is bound to no prefix, and a reply sent without it is refused."""
    fields = part if isinstance(part, Mapping) else {"type": getattr(part, "type", None)}
    if fields.get("type") == "non_standard":
        return _is_thinking(fields.get("value"))
    is_signed = fields.get("type") == "reasoning" and "signature" in (fields.get("extras") or {})
    return is_signed or fields.get("type") in _THINKING
