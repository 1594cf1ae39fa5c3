"""A chat as exchanges: what one or more people said, and the replies to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tiered_memory.entry import Entry


@dataclass
class Exchange:
    messages: list[Entry] = field(default_factory=list)
    replies: list[Entry] = field(default_factory=list)

    def said_by(self, speaker: str | None) -> list[Entry]:
        return [message for message in self.messages if message.speaker == speaker]


def exchanges(entries: Iterable[Entry]) -> list[Exchange]:
    """Each session's in order. Memories that are no part of a chat are passed over."""
    sessions: dict[str | None, list[Exchange]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.at, entry.seq)):
        if entry.voice in ("user", "assistant"):
            chat = sessions[entry.session]
            if not chat or (chat[-1].replies and entry.voice == "user"):
                chat.append(Exchange())
            (chat[-1].replies if entry.voice == "assistant" else chat[-1].messages).append(entry)
    return [exchange for chat in sessions.values() for exchange in chat]


def with_replies(entries: Iterable[Entry], ids: Collection[str]) -> list[Entry]:
    """These memories, the replies that may repeat them, and what was learned from them."""
    entries, taken = list(entries), set(ids)
    for exchange in exchanges(entries):
        if any(message.id in ids for message in exchange.messages):
            taken.update(reply.id for reply in exchange.replies)
    return [entry for entry in entries if entry.id in taken or entry.source in taken]
