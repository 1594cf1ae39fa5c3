"""A session's recent turns."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple, TypedDict

from tiered_memory.conversation.observations import MAX_OBSERVATION
from tiered_memory.engine import Snapshot
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.prompt import escape_placeholders

MESSAGE_TOKENS: Final = 4  # what a chat format adds to each message
_LEAST_CLIPPED: Final = 200  # tokens; less of a long turn is of no use
_CHARACTERS_A_TOKEN: Final = 8
_CUT: Final = " […]"


class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: str


class Said(NamedTuple):
    role: Literal["user", "assistant"]
    text: str
    id: str | None = None


def recorded(snapshot: Snapshot, session: str, most: int) -> list[Said]:
    """The session's last messages since it was ended, oldest first."""
    return [
        Said("user" if entry.speaker == "user" else "assistant", entry.text, entry.id)
        for entry in snapshot.session(session, most)
        if entry.speaker in ("user", "assistant") and not entry.withheld
    ]


def turns_among(snapshot: Snapshot, session: str, texts: Sequence[str]) -> list[str]:
    """The ids of the session's memories that one of the texts already holds."""
    held = {text.strip() for text in texts}
    entries = [*snapshot.session(session), *(versions[-1] for versions in snapshot.scratch.values())]
    # An observation may be only the start of its tool's result.
    starts = {text[: MAX_OBSERVATION - 1] + "…" for text in held if len(text) > MAX_OBSERVATION}
    return [entry.id for entry in entries if (text := entry.text.strip()) in held or text in starts]


def latest_within(messages: Sequence[Said], budget: int, count: TokenCounter) -> list[Said]:
    """Whole turns, so no answer lacks its question. If even the last is too long, the start of it."""

    def cost(text: str) -> int:
        return count(escape_placeholders(text)) + MESSAGE_TOKENS

    start, room = len(messages), budget
    for position in reversed(range(len(messages))):
        room -= cost(messages[position].text)
        if room < 0:
            break
        if messages[position].role == "user":
            start = position
    asked = [position for position, said in enumerate(messages) if said.role == "user"]
    if start == len(messages) and asked and budget >= _LEAST_CLIPPED:
        return _clipped(messages[asked[-1] :][:2], budget, cost)
    return list(messages[start:])


def _clipped(turn: Sequence[Said], budget: int, cost: TokenCounter) -> list[Said]:
    """The shorter message gets its share first. A clipped one loses its id, so its rest can be recalled."""
    kept = {}
    for done, said in enumerate(sorted(turn, key=lambda said: len(said.text))):
        text = _start_of(said.text, budget // (len(turn) - done), cost)
        kept[said] = said if text == said.text else Said(said.role, text)
        budget -= cost(text)
    return [kept[said] for said in turn] if budget >= 0 else []


def _start_of(text: str, limit: int, cost: TokenCounter) -> str:
    longest = limit * _CHARACTERS_A_TOKEN
    if len(text) <= longest and cost(text) <= limit:
        return text
    sizes = range(1, min(len(text), longest))
    return text[: bisect_left(sizes, True, key=lambda size: cost(text[:size] + _CUT) > limit)] + _CUT
