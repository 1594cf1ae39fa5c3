"""Messages as the providers' SDKs take them. An item or a part that we do not know passes through."""

from collections.abc import Mapping
from typing import Any, Final, Literal, TypedDict

from pydantic import BaseModel

from tiered_memory.conversation.text import Content, kind_of, parts_of, text_of
from tiered_memory.conversation.turns import Part, Said, speaker_of
from tiered_memory.errors import InvalidInputError

_ROLES: Final[dict[str, Part]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    "user": "user",
    "assistant": "assistant",
    **dict.fromkeys(("tool", "function"), "tool"),
}


class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: str


class _Dicts:
    def read(self, message: dict[str, Any]) -> Said:
        if isinstance(message, Mapping) and "role" not in message and message.keys() & {"type", "id"}:
            return Said("tool", "", raw=message)  # the Responses API lists many such among the messages
        if not isinstance(message, Mapping) or (role := _ROLES.get(str(message.get("role")))) is None:
            raise InvalidInputError(f"Each message must be a dict whose role is one of: {', '.join(_ROLES)}.")
        if role == "user" and "content" not in message:
            raise InvalidInputError('A message from the user must have its text or parts under "content".')
        content = self.content(message)
        kinds = set(map(kind_of, parts_of(content)))
        if message.get("tool_calls") or "tool_use" in kinds:
            role = "call"
        elif "tool_result" in kinds:
            role = "tool"
        name = speaker_of(message.get("name")) if role == "user" else None
        return Said(role, text_of(content), name, raw=message)

    def write(self, said: Said) -> dict[str, Any]:
        return said.raw or {"role": said.role, "content": said.text}

    def content(self, message: dict[str, Any]) -> Content:
        content = message.get("content") or ""
        if isinstance(content, Mapping | BaseModel):  # one part, which is not in a list
            return [content]
        return list(content) if isinstance(content, list | tuple) else text_of(content)

    def with_content(self, message: dict[str, Any], content: Content) -> dict[str, Any]:
        return {**message, "content": content}


DICTS: Final = _Dicts()


def as_dicts(message: Content) -> list[dict[str, Any]]:
    """What `messages` and `record` take: one message's content, or a list of whole messages."""
    if not isinstance(message, str | list):
        raise InvalidInputError(f"message must be a string or a list, not {type(message).__name__}")
    if is_content(message):
        return [{"role": "user", "content": message}]
    return [_as_sent(each) if isinstance(each, BaseModel) else each for each in parts_of(message)]


def is_content(message: Content) -> bool:
    """As opposed to whole messages."""
    parts = parts_of(message)
    return not any("role" in one if isinstance(one, Mapping) else hasattr(one, "content") for one in parts)


def _as_sent(reply: BaseModel) -> dict[str, Any]:
    """A tool loop appends the SDK's own objects, which name the fields that only the client knows."""
    own = getattr(reply, "__api_exclude__", None)
    return reply.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=own)
