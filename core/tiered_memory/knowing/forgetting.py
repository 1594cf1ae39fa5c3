"""Deleting by id, by exchange and by topic. A reply goes with its message, since it may repeat it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Final

from tiered_memory.engine import Engine, Snapshot, operations
from tiered_memory.entry import Address, Entry, Span, to_datetime
from tiered_memory.facts.profile import Known
from tiered_memory.filters import Filter
from tiered_memory.knowing.editing import noticed
from tiered_memory.knowing.exchanges import exchanges, with_replies
from tiered_memory.knowing.topics import about
from tiered_memory.records import Record, Records

_LOOSE_START: Final = re.compile(r"[\s.,;:!?…，。；、–—-]*")


def forget(engine: Engine, address: Address, ids: Sequence[str]) -> int:
    """Deletes memories, and cuts noticed facts out of their messages. Returns how many there were."""
    snapshot, ids = engine.snapshot(address), list(dict.fromkeys(ids))
    facts = [fact for id in ids if (fact := noticed(engine, snapshot, id))]
    cutting = _cutting(engine, snapshot, facts) if facts else []
    gone = engine.commit(address, [*cutting, *map(operations.Delete, ids)])
    return len({entry.id for entry in gone}.intersection(ids) | {fact.id for fact in facts})


def forget_exchange(engine: Engine, address: Address, id: str) -> int:
    """Deletes a memory with the whole exchange that it is part of, or that it was learned from."""
    snapshot = engine.snapshot(address)
    versions, fact = snapshot.get(id), noticed(engine, snapshot, id)
    turn = fact.entry.id if fact else (versions[-1].source or id) if versions else None
    if turn is None:
        return 0
    entries, ids = current(snapshot), {id, turn}
    for exchange in exchanges(entries):
        if any(reply.id == turn for reply in exchange.replies):
            ids.update(reply.id for reply in exchange.replies)
            # In a group we cannot tell whom a reply answered, so only the last speaker's words go.
            ids.update(
                message.id
                for message in exchange.messages
                if message.speaker == exchange.messages[-1].speaker
            )
    return len(engine.commit(address, [operations.Delete(entry.id) for entry in with_replies(entries, ids)]))


def forget_about(
    engine: Engine, address: Address, topic: str, filter: Filter, *, dry_run: bool
) -> list[Record]:
    snapshot = engine.snapshot(address)
    entries = [entry for entry in current(snapshot) if filter.matches(entry)]
    found = with_replies(entries, about(engine, snapshot, topic, entries))
    if not dry_run:
        found = engine.commit(address, [operations.Delete(entry.id) for entry in found])
    return Records((entry.record(address.scope) for entry in found), to_datetime(snapshot.now))


def current(snapshot: Snapshot) -> list[Entry]:
    """Every memory, oldest first."""
    return sorted((versions[-1] for versions in snapshot.memories()), key=lambda entry: (entry.at, entry.seq))


def _cutting(engine: Engine, snapshot: Snapshot, facts: Sequence[Known]) -> list[operations.Operation]:
    spans: dict[str, list[Span]] = defaultdict(list)
    for fact in facts:
        spans[fact.entry.id].append(fact.span)
    changes: list[operations.Operation] = []
    emptied = set()
    for id, cuts in spans.items():
        if rest := _without(snapshot.get(id)[-1].text, cuts):
            changes.append(operations.Rewrite(id, rest))
        else:
            emptied.add(id)
    entries = current(snapshot)
    # What was learned or pinned from the message's other words stays.
    derived = [entry for entry in entries if entry.source in spans.keys() - emptied]
    kept = {entry.id for entry in derived} | (spans.keys() - emptied)
    for fact in facts if derived else ():
        kept -= about(engine, snapshot, fact.text, derived)
    following = (entry.id for entry in with_replies(entries, spans) if entry.id not in kept)
    return [*changes, *map(operations.Delete, following)]


def _without(text: str, spans: Iterable[Span]) -> str:
    """The text without these spans, or nothing if no word is left."""
    for start, end in sorted(spans, reverse=True):
        before, after = text[:start].rstrip(" "), text[end:]
        loose = _LOOSE_START.match(after)
        after = after[loose.end() :] if loose else after
        text = f"{before} {after}" if before and after else before.rstrip(",;:，、") + after
    return text.strip() if any(map(str.isalnum, text)) else ""
