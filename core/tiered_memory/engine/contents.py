"""A scope's stored memories in RAM, as of one ledger. A change makes new contents, and leaves the old."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, TypeAlias

import numpy as np

from tiered_memory.entry import FOREVER, Address, Entry, Vectors, Versions
from tiered_memory.filters import Filter
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.records import Origin, Tier
from tiered_memory.store.codec import Version
from tiered_memory.store.log import NO_TALLY, Ledger
from tiered_memory.threads import pacer

_MEMORY_BYTES: Final = 700  # its line in the ledger, and its place in our tables
_ENTRY_BYTES: Final = 1_000
_FEW: Final = 200  # changes, past which it is quicker to sort a timeline again
_TIMELINES: Final = 8

Kind: TypeAlias = tuple[frozenset[Tier] | None, Origin | None]


@dataclass(frozen=True, eq=False)
class Contents:
    """Memories are filed under the ledger's keys. The index is brought up to date only for a search."""

    ledger: Ledger
    memories: Mapping[str, Versions] = field(default_factory=dict)  # with their tallies, without vectors
    untallied: Mapping[str, Entry] = field(default_factory=dict)  # current versions that a tally changes
    sessions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # in the order they were written
    index: ScopeIndex = field(default_factory=ScopeIndex)
    unindexed: Mapping[str, Versions] = field(default_factory=dict)  # what the index has instead
    loose: Mapping[tuple[str, int], Vectors | None] = field(default_factory=dict)  # vectors that it lacks
    loose_bytes: int = 0
    unnoticed: frozenset[str] = frozenset()  # indexed by an object that notices no facts
    unsaved: frozenset[str] = frozenset()  # whose rows lack vectors or statements that we have since made
    _timelines: dict[Kind, list[Entry]] = field(default_factory=dict)

    @classmethod
    def empty(cls, ledger: Ledger) -> "Contents":
        return cls(Ledger(ledger.scope_key, ledger.namespace_key, ledger.generation, page=-1))

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + self.loose_bytes + _MEMORY_BYTES * (len(self.memories) + 4)

    def lacks(self, ledger: Ledger) -> list[str]:
        """The rows that must be fetched to bring these contents up to a later ledger."""
        if not self.ledger.lines:
            return [row for line in ledger.lines.values() for row in line.rows]
        rows: list[str] = []
        for key in ledger.changes_since(self.ledger):
            held = set(self.ledger.rows_of(key))
            rows += [row for row in ledger.rows_of(key) if row not in held] if held else ledger.rows_of(key)
        return rows

    def stored(self, key: str) -> dict[str, Entry]:
        """A memory's versions by row, without its tally."""
        versions = self.memories.get(key, ())
        if key in self.untallied:
            versions = (*versions[:-1], self.untallied[key])
        rows = self.ledger.rows_of(key)
        return dict(zip(rows, versions, strict=True)) if len(rows) == len(versions) else {}

    def vectors(self, entry: Entry) -> Vectors | None:
        return self.loose[entry.key] if entry.key in self.loose else self.index.vectors(entry.key)

    def updated(self, ledger: Ledger, fetched: Mapping[str, Version]) -> "Contents":
        if not (keys := ledger.changes_since(self.ledger)):
            return replace(self, ledger=ledger)
        memories, untallied = dict(self.memories), dict(self.untallied)
        unindexed, loose, size = dict(self.unindexed), dict(self.loose), self.loose_bytes
        for key in pacer.paced(keys):
            before = memories.get(key, ())
            held = self.stored(key) if before else {}
            versions = []
            for row in ledger.rows_of(key):
                if row in held:
                    versions.append(held.pop(row))
                elif row in fetched:
                    _, entry, vectors = fetched[row]
                    versions.append(entry)
                    loose[entry.id, entry.seq] = vectors
                    size += _ENTRY_BYTES + len(entry.text) + (0 if vectors is None else vectors.nbytes)
            if held:
                for gone in {entry.key for entry in held.values()}.difference(
                    entry.key for entry in versions
                ):
                    loose.pop(gone, None)
            untallied.pop(key, None)
            if versions and (tally := ledger.lines[key].tally) != NO_TALLY:
                untallied[key], versions[-1] = versions[-1], tally.added_to(versions[-1])
            if versions:
                memories[key] = tuple(versions)
            else:
                memories.pop(key, None)
            if not unindexed.setdefault(key, before) and not versions:
                del unindexed[key]
        return Contents(
            ledger,
            memories,
            untallied,
            self._sessions_after(keys, memories),
            self.index,
            unindexed,
            loose,
            size,
            self.unnoticed,
            frozenset(key for key in self.unsaved if ledger.rows_of(key) == self.ledger.rows_of(key)),
            self._timelines_after(keys, memories),
        )

    def is_searchable(self, *, notices: bool) -> bool:
        return not self.unindexed and not (notices and self.unnoticed)

    def searchable(self, complete: Callable[[list[Entry]], list[Entry]], *, notices: bool) -> "Contents":
        """With the index up to date. `complete` makes the vectors or statements that rows lack."""
        keys = [key for key in {**self.unindexed, **dict.fromkeys(self.unnoticed)} if key in self.memories]
        unnoticed = {key for key in keys if any(map(_is_unnoticed, self.memories[key]))}
        lost = {key for key, vectors in self.loose.items() if vectors is None}
        wanting = {key for key in keys if any(v.key in lost for v in self.memories[key])} if lost else set()
        contents = self._completed(wanting | unnoticed if notices else wanting, complete)
        index = contents._index_of(keys if notices or wanting else [k for k in keys if k in self.unindexed])
        unnoticed = set() if notices else unnoticed
        return replace(
            contents, index=index, unindexed={}, loose={}, loose_bytes=0, unnoticed=frozenset(unnoticed)
        )

    def caught_up_with(self, later: "Contents", address: Address) -> "Contents":
        """Later contents with our index, which was built while they were written."""
        rows = {
            row: Version(address, entry, later.vectors(entry))
            for key in later.ledger.changes_since(self.ledger)
            for row, entry in later.stored(key).items()
        }
        return self.updated(later.ledger, rows)

    def timeline(self, tiers: frozenset[Tier] | None, origin: Origin | None) -> Sequence[Entry]:
        """The current versions of one kind, oldest first. It is sorted once, and then kept in order."""
        if (timeline := self._timelines.get((tiers, origin))) is None:
            filter = Filter(tiers, origin=origin)
            current = (versions[-1] for versions in self.memories.values())
            timeline = sorted((entry for entry in current if filter.matches(entry)), key=in_time)
            if len(self._timelines) < _TIMELINES:
                self._timelines[tiers, origin] = timeline
        return timeline

    def due(self, now: int) -> Iterator[Versions]:
        """The memories that have expired or earned promotion, as far as their writers could tell."""
        for due, key in self._by_due if now >= self.ledger.summary.due else ():
            if due > now:
                break
            if versions := self.memories.get(key):
                yield versions

    @cached_property
    def _by_due(self) -> list[tuple[int, str]]:
        return sorted((line.due, key) for key, line in self.ledger.lines.items() if line.due < FOREVER)

    def _completed(self, keys: set[str], complete: Callable[[list[Entry]], list[Entry]]) -> "Contents":
        if not keys:
            return self
        bare = [entry for key in keys for entry in self.memories[key]]
        whole = {e.key: e for e in complete([replace(entry, vectors=self.vectors(entry)) for entry in bare])}

        def noticed(entry: Entry) -> Entry:
            found = whole[entry.key]
            return replace(entry, statements=found.statements, statement_vectors=found.statement_vectors)

        return replace(
            self,
            memories={**self.memories, **{key: tuple(map(noticed, self.memories[key])) for key in keys}},
            untallied={
                key: noticed(entry) if key in keys else entry for key, entry in self.untallied.items()
            },
            loose={**self.loose, **{key: entry.vectors for key, entry in whole.items()}},
            unsaved=self.unsaved | keys,
            _timelines={},
        )

    def _index_of(self, keys: Iterable[str]) -> ScopeIndex:
        removes = {entry.key for versions in self.unindexed.values() for entry in versions}
        new, changed = [], []
        for key in pacer.paced(keys):
            versions = self.memories[key]
            if not (before := self.unindexed.get(key, versions)) and len(versions) == 1:  # as most are
                new.append((versions[0], FOREVER))
                continue
            indexed = {entry.key for entry in before}
            for entry, until in zip(versions, [*(v.valid_from for v in versions[1:]), FOREVER], strict=True):
                if entry.key in indexed:
                    removes.discard(entry.key)
                    changed.append((replace(entry, vectors=self.loose.get(entry.key)), until))
                else:
                    new.append((entry, until))
        index = self.index.changed(changed, removes) if changed or removes else self.index
        if not new:
            return index
        new.sort(key=lambda put: put[0].seq)
        vectors: list[Any] = [self.loose[entry.key] for entry, _ in new]
        return index.changed(new, vectors=np.concatenate(vectors))

    def _sessions_after(
        self, keys: list[str], memories: Mapping[str, Versions]
    ) -> Mapping[str, tuple[str, ...]]:
        left, joined = defaultdict(set), defaultdict(list)
        for key in keys:
            old, new = (
                found[-1].session if (found := one.get(key)) else None for one in (self.memories, memories)
            )
            if old != new:
                if old is not None:
                    left[old].add(key)
                if new is not None:
                    joined[new].append(key)
        if not left and not joined:
            return self.sessions
        sessions = dict(self.sessions)
        for name in {*left, *joined}:
            kept = sessions.pop(name, ())
            if name in left:
                kept = tuple(key for key in kept if key not in left[name])
            added = sorted(joined[name], key=lambda key: first_seq(memories[key]))
            if kept and added and first_seq(memories[added[0]]) < first_seq(memories[kept[-1]]):
                kept, added = (), sorted([*kept, *added], key=lambda key: first_seq(memories[key]))
            if kept or added:
                sessions[name] = (*kept, *added)
        return sessions

    def _timelines_after(self, keys: list[str], memories: Mapping[str, Versions]) -> dict[Kind, list[Entry]]:
        timelines = {}
        for (tiers, origin), before in self._timelines.copy().items() if len(keys) <= _FEW else ():
            timeline, filter = list(before), Filter(tiers, origin=origin)
            for key in keys:
                if (old := self.memories.get(key)) and filter.matches(old[-1]):
                    del timeline[bisect_left(timeline, in_time(old[-1]), key=in_time)]
                if (new := memories.get(key)) and filter.matches(new[-1]):
                    insort(timeline, new[-1], key=in_time)
            timelines[tiers, origin] = timeline
        return timelines


def in_time(entry: Entry) -> tuple[int, int, str]:
    return entry.at, entry.seq, entry.id


def first_seq(versions: Versions) -> int:
    return versions[0].seq


def _is_unnoticed(entry: Entry) -> bool:
    return (
        entry.statements is None
        and entry.tier not in (Tier.SEMANTIC, Tier.PROCEDURAL)
        and entry.voice == "user"
    )
