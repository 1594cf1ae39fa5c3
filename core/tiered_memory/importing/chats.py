"""Messages with a role and a content, as chat APIs take them."""

from collections.abc import Sequence
from typing import Final

from tiered_memory.display.wording import counted
from tiered_memory.entry import digest
from tiered_memory.importing.objects import Item
from tiered_memory.importing.request import Request, bad_line
from tiered_memory.notes import Note
from tiered_memory.records import Tier

_SPEAKERS: Final = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
}
_NOT_SPOKEN: Final = ("system", "developer", "tool", "function")


def notes(messages: Sequence[Item], request: Request) -> list[Note]:
    turns = [(message, *turn) for message in messages if (turn := _turn(message))]
    if skipped := len(messages) - len(turns):
        request.remark(
            f"Skipped {counted(skipped, 'message', 'messages')}: system prompts, tools or no text."
        )
    # The session and the ids come from the content, so importing the file again stores nothing twice.
    chat = request.session or f"import-{digest(*(f'{speaker}:{text}' for _, speaker, text in turns))[:12]}"
    found = []
    for position, (message, speaker, text) in enumerate(turns):
        fields = {
            "text": text,
            "id": digest(chat, position, speaker, text),
            "scope": message.first("scope", "user_id"),
            "tier": request.tier or Tier.EPISODIC,
            "speaker": speaker,
            "session": message.first("session", "session_id") or chat,
            "at": message.time("at", "timestamp", "created_at", order=request.date_order),
            "metadata": message.get("metadata"),
        }
        found.append(request.note(message.line, fields))
    return found


def _turn(message: Item) -> tuple[str, str] | None:
    """Who spoke and what they said. None for what a conversation does not record either."""
    role = message.get("role")
    if not isinstance(role, str) or not message.keys() & {"content", "tool_calls", "function_call"}:
        raise bad_line(
            message.line, 'a message needs a "role" and a "content", and one of mem0\'s a "memory"'
        )
    role = role.strip()
    if role.lower() in _NOT_SPOKEN:
        return None
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    text = "\n".join(filter(None, (_text(message.line, part) for part in parts)))
    return (_SPEAKERS.get(role.lower(), role), text) if text.strip() else None


def _text(line: int, part: object) -> str | None:
    match part:
        case None | str():
            return part
        case {"type": "reasoning" | "reasoning_text" | "thinking"}:
            return None
        case {"text": str(text)}:
            return text
        case {"type": str(kind)} if kind != "text":  # an image, or a tool's call
            return None
    raise bad_line(line, f"content must be text or a list of parts, not {part!r:.60}")
