"""A session's recent turns."""

from collections.abc import Sequence
from itertools import islice
from typing import Final, Literal, NamedTuple, TypedDict

from tiered_memory.conversation.observations import MAX_OBSERVATION
from tiered_memory.engine.view import View
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.prompt import escape_placeholders

MESSAGE_TOKENS: Final = 4  # what a chat format adds to each message


class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: str


class Said(NamedTuple):
    role: Literal["user", "assistant"]
    text: str
    id: str | None = None


def recorded(view: View, session: str, most: int) -> list[Said]:
    """The session's last messages since it was ended, oldest first."""
    ids = [*islice(reversed(view.cached.sessions.get(session, {})), most), *view.scratch]
    entries = sorted((versions[-1] for id in ids if (versions := view.get(id))), key=lambda e: (e.at, e.seq))
    return [
        Said("user" if entry.speaker == "user" else "assistant", entry.text, entry.id)
        for entry in entries
        if entry.session == session and not entry.archived and entry.speaker in ("user", "assistant")
    ]


def turns_among(view: View, session: str, texts: Sequence[str]) -> list[str]:
    """The ids of the session's memories that one of the texts already holds."""
    held = {text.strip() for text in texts}
    ids = [*view.cached.sessions.get(session, ()), *view.scratch]
    # An observation may be only the start of its tool's result.
    starts = {text[: MAX_OBSERVATION - 1] + "…" for text in held if len(text) > MAX_OBSERVATION}
    return [id for id in ids if (text := view.stored(id)[-1].text.strip()) in held or text in starts]


def latest_within(messages: Sequence[Said], budget: int, count: TokenCounter) -> list[Said]:
    """Whole turns: what is kept never starts with an answer that lacks its question."""
    start = len(messages)
    for position in reversed(range(len(messages))):
        budget -= count(escape_placeholders(messages[position].text)) + MESSAGE_TOKENS
        if budget < 0:
            break
        if messages[position].role == "user":
            start = position
    return list(messages[start:])
