"""Marks for the providers that cache a prompt only up to a mark.

Their own is on the last message, whose block is gone by the next turn, so alone it would never be read again.
"""

from collections.abc import Sequence
from typing import Any, Final, Literal, TypeAlias

from tiered_memory.conversation.placement import Format, M
from tiered_memory.conversation.text import part_text
from tiered_memory.conversation.turns import asked_in

Api: TypeAlias = Literal["anthropic", "chat_completions", "responses"]

ANTHROPICS: Final = "cache_control"
OPENAIS: Final = "prompt_cache_breakpoint"


class Mark(dict[str, Any]):
    """One that we set, and so may take away again."""


def marked(messages: Sequence[M], format: Format[M], api: Api, room: int = 3, **settings: Any) -> list[M]:
    """With at most `room` more marks."""
    said, sent = [format.read(message) for message in messages], list(messages)
    start = asked_in(said).start
    if api == "anthropic":  # it looks back from a mark for earlier ones
        key, mark = ANTHROPICS, {"type": "ephemeral", **settings}
        places = [at for at in range(start)[-1:] if said[at].role != "system"]
    else:  # it takes none on an answer, and reads only at a mark, so the last turn's is set again
        questions = [at for at in range(start) if said[at].role == "user" and said[at + 1].role != "user"]
        key, mark = OPENAIS, {"mode": "explicit"}
        places = [*questions[::-1][:2], *[at for at in range(start) if said[at].role == "system"][:1]]
    for at in places[: max(room, 0)]:
        content = format.content(sent[at])
        *parts, last = content if isinstance(content, list) and content else [content]
        if part_text(last) and isinstance(last, str | dict):
            kind = "input_text" if api == "responses" else "text"
            part = last if isinstance(last, dict) else {"type": kind, "text": last}
            sent[at] = format.with_content(sent[at], [*parts, {key: Mark(mark)} | part])
    return sent


def unmarked(message: M, format: Format[M], kind: type = Mark) -> M:
    """Without our marks, or with `kind=dict` without any."""

    def bare(part: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in part.items() if not (k in (ANTHROPICS, OPENAIS) and isinstance(v, kind))}

    content = format.content(message)
    parts = [bare(p) if isinstance(p, dict) else p for p in content] if isinstance(content, list) else content
    return message if parts == content else format.with_content(message, parts)
