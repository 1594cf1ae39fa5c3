"""Which replies and tools' results belong to which messages."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tiered_memory.entry import Entry, Versions
from tiered_memory.profile.known import is_message

_NEXT = 2  # the step in `seq` from one memory of a write to the next


class Exchange(NamedTuple):
    """What one or more people said, and what came of it."""

    messages: list[Entry]
    replies: list[Entry]


def exchanges(memories: Iterable[Versions]) -> dict[str, Exchange]:
    """By the id of each part. A tool's result is stored just before the turn that it served.

    Two turns from one side go together only if they were written together, since what stood between them
    may have been deleted.
    """
    found: dict[str, Exchange] = {}
    last: dict[str | None, Entry] = {}
    results: dict[str | None, list[Entry]] = defaultdict(list)
    for versions in sorted(memories, key=lambda versions: (versions[0].at, versions[0].seq)):
        first, entry = versions[0], versions[-1]
        if entry.voice == "tool":
            results[entry.session].append(entry)
        elif not entry.source and (is_message(entry) or entry.voice == "assistant"):
            before, last[entry.session] = last.get(entry.session), first
            is_same_side = before and before.voice == entry.voice
            joins = before and (
                first.seq - before.seq == _NEXT if is_same_side else entry.voice == "assistant"
            )
            exchange = found[before.id] if before and joins else Exchange([], [])
            parts = [entry] if entry.voice == "user" else [*results.pop(entry.session, ()), entry]
            (exchange.messages if entry.voice == "user" else exchange.replies).extend(parts)
            found |= {part.id: exchange for part in parts}
    return found
