"""Which memories are about a topic."""

from collections.abc import Sequence

from tiered_memory.engine import Engine, Snapshot
from tiered_memory.entry import Entry
from tiered_memory.recall.terms import terms, words


def about(engine: Engine, snapshot: Snapshot, topic: str, entries: Sequence[Entry]) -> set[str]:
    wanted = terms(topic, words(topic))
    return {entry.id for entry in entries if wanted and wanted <= terms(entry.text, words(entry.text))}
