"""One scope as a call sees it: lasting and working memories together, at one moment."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from tiered_memory.engine.cache import CachedScope
from tiered_memory.engine.shared import Use
from tiered_memory.entry import Entry, Vectors, Versions
from tiered_memory.filters import Filter
from tiered_memory.settings import Settings
from tiered_memory.store.heads import Head
from tiered_memory.tiers.rules import is_expired


@dataclass
class Snapshot:
    """It never changes, so it is read under no lock."""

    cached: CachedScope
    head: Head
    scratch: Mapping[str, Versions]
    uses: Mapping[str, Use]
    now: int
    settings: Settings

    def __post_init__(self) -> None:
        self.address, self.index = self.cached.address, self.cached.index
        self._lasting, self._sessions = self.cached.memories, self.cached.sessions

    @property
    def cleared(self) -> Hashable:
        """Changes whenever the scope is cleared."""
        return self.head.cleared

    @property
    def is_empty(self) -> bool:
        return not self._lasting and not self.scratch

    def session(self, name: str, last: int | None = None) -> list[Entry]:
        """A session's memories since it was ended, oldest first: the `last` stored ones, and its scratch."""
        ids = [*islice(reversed(self._sessions.get(name, {})), last), *self.scratch]
        entries = (versions[-1] for id in ids if (versions := self.get(id)))
        return sorted(
            (entry for entry in entries if entry.session == name and not entry.archived),
            key=lambda entry: (entry.at, entry.seq),
        )

    def stored(self, id: str) -> Versions:
        """The memory even if it has expired, counting the uses that are not saved yet."""
        versions = self._lasting.get(id) or self.scratch.get(id, ())
        if versions and (use := self.uses.get(id)):
            current = versions[-1]
            return (
                *versions[:-1],
                replace(current, access_count=current.access_count + use.recalls, accessed_at=use.at),
            )
        return versions

    def get(self, id: str) -> Versions:
        versions = self.stored(id)
        return () if versions and is_expired(versions[-1], self.now, self.settings) else versions

    def ids(self) -> list[str]:
        return [*self._lasting, *self.scratch]

    def memories(self, filter: Filter = Filter()) -> Iterator[Versions]:  # noqa: B008
        return (versions for id in self.ids() if (versions := self.get(id)) and filter.matches(versions[-1]))

    def expired(self) -> list[str]:
        due = [entry.id for entry in self.index.expired(self.now)]
        due += [id for id, versions in self.scratch.items() if versions[-1].expires_at is not None]
        return [id for id in due if not self.get(id)]

    def vectors(self, entry: Entry) -> Vectors:
        return self.index.vectors(entry.key) if entry.vectors is None else entry.vectors
