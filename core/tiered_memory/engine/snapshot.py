"""One scope as a call sees it: lasting and working memories together, at one moment."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import merge
from itertools import chain, islice
from operator import attrgetter
from typing import Final, NamedTuple

from tiered_memory.engine.contents import Contents, first_seq, in_time
from tiered_memory.entry import FOREVER, Address, Entry, Vectors, Versions
from tiered_memory.filters import Filter
from tiered_memory.models.embedder import Embedder
from tiered_memory.profile.profile import Profile
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.threads import once
from tiered_memory.tiers.rules import is_expired

_AS_IT_HAPPENED: Final = 5_000_000  # microseconds between `at` and the write, within which the clock gave it
_AT: Final = attrgetter("at")


class Use(NamedTuple):
    """Recalls of a memory that are not saved yet."""

    recalls: int
    at: int


@dataclass(frozen=True, eq=False)
class Snapshot:
    """It never changes, so it is read under no lock."""

    address: Address
    contents: Contents
    scratch: Mapping[str, Versions]  # by id, oldest first
    embedder: Embedder | None  # that made the vectors of the scratch
    uses: Mapping[str, Use]
    revision: int  # of the scope in this process
    cleared: Hashable  # changes whenever the scope is cleared
    now: int
    settings: Settings
    searchable: Callable[[Contents], Contents]

    @once
    def index(self) -> ScopeIndex:
        """Of the lasting memories. It is brought up to date when first read, which may call the embedder."""
        return self.searchable(self.contents).index

    @once
    def profile(self) -> Profile:
        return self.contents.profile_without(tuple(self.expired()))

    @property
    def is_empty(self) -> bool:
        return not self.contents.memories and not self.scratch

    def stored(self, id: str) -> Versions:
        """The memory even if it has expired, counting the uses that are not saved yet."""
        return self._used(self.contents.memories.get(id) or self.scratch.get(id, ()))

    def get(self, id: str) -> Versions:
        return self._unexpired(self.stored(id))

    def memories(self) -> Iterator[Versions]:
        held = chain(self.contents.memories.values(), self.scratch.values())
        return filter(None, (self._unexpired(self._used(versions)) for versions in held))

    def session(self, name: str, last: int | None = None) -> list[Entry]:
        """A session's memories since it was ended, oldest first: the `last` stored ones, and its scratch."""
        stored = (self.contents.memories[id] for id in reversed(self.contents.sessions.get(name, ())))
        found = [
            *islice((versions for versions in stored if not versions[-1].archived), last),
            *(v for v in self.scratch.values() if v[-1].session == name and not v[-1].archived),
        ]
        timed, clock = [], -FOREVER
        for versions in sorted(found, key=first_seq):
            if (entry := versions[-1]).expires_at is None or self.get(entry.id):
                at = entry.at
                if abs(at - entry.created_at) < _AS_IT_HAPPENED:  # and the clock may have stepped back
                    at = clock = max(at, clock)
                timed.append((at, entry))
        return [entry for _, entry in sorted(timed, key=lambda pair: pair[0])]

    def in_order(self, filter: Filter, *, newest_first: bool = False) -> Iterator[Entry]:
        """The current versions that match, by `at`. Each costs the same in a scope of any size."""
        line: Sequence[Entry]
        if filter.session is None:
            line = self.contents.timeline(filter.tiers, filter.origin)
        else:
            ids = self.contents.sessions.get(filter.session, ())
            line = sorted((self.contents.memories[id][-1] for id in ids), key=in_time)
        start = 0 if filter.since is None else bisect_left(line, filter.since, key=_AT)
        end = len(line) if filter.until is None else bisect_right(line, filter.until, key=_AT)
        places = reversed(range(start, end)) if newest_first else range(start, end)
        entries: Iterator[Entry] = map(line.__getitem__, places)
        if self.scratch:
            scratch = sorted((v[-1] for v in self.scratch.values()), key=in_time, reverse=newest_first)
            entries = merge(entries, scratch, key=in_time, reverse=newest_first)
        for entry in entries:
            if filter.matches(entry):
                yield from self._unexpired(self._used((entry,)))

    def counts(self) -> Counter[Tier]:
        counts = Counter(self.contents.ledger.summary.counts)
        counts[Tier.WORKING] = len(self.scratch)
        counts.subtract(self.stored(id)[-1].tier for id in self.expired())
        return +counts

    def expired(self) -> list[str]:
        due = *self.contents.due(self.now), *self.scratch.values()
        return [versions[-1].id for versions in due if not self._unexpired(self._used(versions))]

    def vectors(self, entry: Entry) -> Vectors:
        vectors = self.contents.vectors(entry) if entry.vectors is None else entry.vectors
        return self.index.vectors(entry.key) if vectors is None else vectors

    def _used(self, versions: Versions) -> Versions:
        if versions and (use := self.uses.get(versions[-1].id)):
            current = versions[-1]
            used = replace(current, access_count=current.access_count + use.recalls, accessed_at=use.at)
            return (*versions[:-1], used)
        return versions

    def _unexpired(self, versions: Versions) -> Versions:
        may_expire = versions and versions[-1].expires_at is not None
        return () if may_expire and is_expired(versions[-1], self.now, self.settings) else versions
