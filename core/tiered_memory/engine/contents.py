"""A scope's stored memories in RAM, as of one ledger. A change makes new contents, and leaves the old."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Final, TypeAlias

import numpy as np

from tiered_memory.entry import FOREVER, Entry, Vectors, Versions
from tiered_memory.filters import Filter
from tiered_memory.profile.profile import Profile
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.records import Origin, Tier
from tiered_memory.store.codec import Version
from tiered_memory.store.ledger import Ledger
from tiered_memory.threads import once, pacer, uncollected

_MEMORY_BYTES: Final = 700  # its rows in the ledger, and its place in our tables
_ENTRY_BYTES, _FACT_BYTES = 1_000, 500
_FEW: Final = 200  # changes, past which it is quicker to sort a timeline again
_TIMELINES: Final = 8
_ORDER: Final = attrgetter("order")
in_time: Final = attrgetter("at", "seq", "id")

Kind: TypeAlias = tuple[frozenset[Tier] | None, Origin | None]
Sessions: TypeAlias = Mapping[str, tuple[str, ...]]  # their ids, in the order they were written


@dataclass(frozen=True, eq=False)
class Contents:
    """Memories are filed by id. The index is brought up to date only for a search."""

    ledger: Ledger
    memories: Mapping[str, Versions] = field(default_factory=dict)  # without their vectors
    owners: Mapping[str, str] = field(default_factory=dict)  # the id of each row's memory
    sessions: Sessions = field(default_factory=dict)
    index: ScopeIndex = field(default_factory=ScopeIndex)
    unindexed: Mapping[str, Versions] = field(default_factory=dict)  # what the index has instead
    loose: Mapping[tuple[str, int], Vectors | None] = field(default_factory=dict)  # vectors that it lacks
    loose_bytes: int = 0
    unsaved: frozenset[str] = frozenset()  # whose rows lack vectors that we have since made
    _timelines: dict[Kind, list[Entry]] = field(default_factory=dict)
    _profile: list[Profile] = field(default_factory=list)  # once it has been asked for
    _unexpired: list[tuple[tuple[str, ...], Profile]] = field(default_factory=list, init=False)

    @property
    def nbytes(self) -> int:
        facts = sum(len(profile.facts) for profile in self._profile)
        tables = _MEMORY_BYTES * (len(self.memories) + 4) + _FACT_BYTES * facts
        return self.index.nbytes + self.loose_bytes + tables

    @property
    def profile(self) -> Profile:
        if not self._profile:
            with uncollected():
                self._profile[:] = [Profile().changed(((), v) for v in pacer.paced(self.memories.values()))]
        return self._profile[0]

    def profile_without(self, ids: tuple[str, ...]) -> Profile:
        """For memories that have expired, and wait to be deleted. The next call most likely has the same."""
        last, profile = self._unexpired[0] if self._unexpired else ((), self.profile)
        if last != ids:
            profile = self.profile.changed((self.memories.get(id, ()), ()) for id in ids)
            self._unexpired[:] = [(ids, profile)]
        return profile

    def lacks(self, ledger: Ledger) -> list[str]:
        """The rows that must be fetched to bring these contents up to a later ledger."""
        return [row for row in ledger.changes_since(self.ledger) if row not in self.ledger.rows]

    def vectors(self, entry: Entry) -> Vectors | None:
        return self.loose[entry.key] if entry.key in self.loose else self.index.vectors(entry.key)

    def updated(self, ledger: Ledger, fetched: Mapping[str, Version]) -> "Contents":
        if not (rows := ledger.changes_since(self.ledger)):
            return self if ledger is self.ledger else replace(self, ledger=ledger)
        memories, owners = dict(self.memories), dict(self.owners)
        unindexed, loose, size = dict(self.unindexed), dict(self.loose), self.loose_bytes
        changed: dict[str, dict[str, Entry]] = {}  # each memory's versions, by row
        for row in pacer.paced(rows):
            is_kept, new = row in ledger.rows, None if row in owners else fetched.get(row)
            if (id := new.entry.id if new else owners.pop(row, None)) is None:
                continue
            if (versions := changed.get(id)) is None:
                versions = changed[id] = {entry.row: entry for entry in memories.get(id, ())}
            entry = new.entry if new else versions.pop(row)
            if is_kept:
                owners[row], versions[row] = id, counts.on(entry) if (counts := ledger.rows[row]) else entry
            if is_kept and new:
                loose[versions[row].key] = new.vectors
                size += _ENTRY_BYTES + len(entry.text) + (0 if new.vectors is None else new.vectors.nbytes)
        after = {id: tuple(sorted(versions.values(), key=_ORDER)) for id, versions in changed.items()}
        ids = sorted(after, key=lambda id: first_seq(after[id]) if after[id] else 0)  # the order of writing
        for id in pacer.paced(ids):
            before, memories[id] = memories.get(id, ()), after[id]
            for gone in {old.key for old in before} - {new.key for new in after[id]} if before else ():
                loose.pop(gone, None)
            unindexed.setdefault(id, before)
            if not memories[id]:
                del memories[id]
                if not unindexed[id]:
                    del unindexed[id]
        saved = (id for id in self.unsaved if id in changed and self.owners.keys().isdisjoint(changed[id]))
        return replace(
            self,
            ledger=ledger,
            memories=memories,
            owners=owners,
            sessions=self._sessions_after(ids, memories),
            unindexed=unindexed,
            loose=loose,
            loose_bytes=size,
            unsaved=self.unsaved.difference(saved),
            _timelines=self._timelines_after(ids, memories),
            _profile=[p.changed((self.memories.get(id, ()), after[id]) for id in ids) for p in self._profile],
        )

    def searchable(self, complete: Callable[[list[Entry]], list[Entry]]) -> "Contents":
        """With the index up to date. `complete` makes the vectors that rows have lost."""
        ids = [id for id in self.unindexed if id in self.memories]
        lost = {key for key, vectors in self.loose.items() if vectors is None}
        wanting = [entry for id in ids for entry in self.memories[id] if entry.key in lost] if lost else []
        made = {entry.key: entry.vectors for entry in complete(wanting)} if wanting else {}
        index = replace(self, loose={**self.loose, **made})._index_of(ids) if made else self._index_of(ids)
        unsaved = self.unsaved.union(entry.id for entry in wanting)
        return replace(self, index=index, unindexed={}, loose={}, loose_bytes=0, unsaved=unsaved)

    def caught_up_with(self, later: "Contents") -> "Contents":
        """Later contents with our index, which was built while they were written."""
        ids = {later.owners[row] for row in self.lacks(later.ledger) if row in later.owners}
        entries = (entry for id in ids for entry in later.memories[id])
        return self.updated(later.ledger, {new.row: Version(new, later.vectors(new)) for new in entries})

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
        """The memories that may have expired."""
        for expiry, id in self._by_expiry if now >= self.ledger.summary.due else ():
            if expiry > now:
                break
            yield self.memories[id]

    @once
    def _by_expiry(self) -> list[tuple[int, str]]:
        return sorted((end, id) for id, v in self.memories.items() if (end := v[-1].expires_at) is not None)

    @uncollected()
    def _index_of(self, ids: Iterable[str]) -> ScopeIndex:
        removes = {entry.key for versions in self.unindexed.values() for entry in versions}
        new, changed = [], []
        for id in pacer.paced(ids):
            versions = self.memories[id]
            if not (before := self.unindexed.get(id, versions)) and len(versions) == 1:  # as most are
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

    def _sessions_after(self, ids: list[str], memories: Mapping[str, Versions]) -> Sessions:
        left, joined = defaultdict(set), defaultdict(list)
        for id in ids:
            old, new = (held[id][-1].session if id in held else None for held in (self.memories, memories))
            if old is not None and old != new:
                left[old].add(id)
            if new is not None and old != new:
                joined[new].append(id)
        if not left and not joined:
            return self.sessions
        sessions = dict(self.sessions)
        for name in {*left, *joined}:
            kept = sessions.pop(name, ())
            if name in left:
                kept = tuple(id for id in kept if id not in left[name])
            added = sorted(joined[name], key=lambda id: first_seq(memories[id]))
            if kept and added and first_seq(memories[added[0]]) < first_seq(memories[kept[-1]]):
                kept, added = (), sorted([*kept, *added], key=lambda id: first_seq(memories[id]))
            if kept or added:
                sessions[name] = (*kept, *added)
        return sessions

    def _timelines_after(self, ids: list[str], memories: Mapping[str, Versions]) -> dict[Kind, list[Entry]]:
        timelines = {}
        for (tiers, origin), before in self._timelines.copy().items() if len(ids) <= _FEW else ():
            timeline, filter = list(before), Filter(tiers, origin=origin)
            for id in ids:
                if (old := self.memories.get(id)) and filter.matches(old[-1]):
                    del timeline[bisect_left(timeline, in_time(old[-1]), key=in_time)]
                if (new := memories.get(id)) and filter.matches(new[-1]):
                    insort(timeline, new[-1], key=in_time)
            timelines[tiers, origin] = timeline
        return timelines


def first_seq(versions: Versions) -> int:
    return versions[0].seq
