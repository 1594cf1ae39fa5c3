"""The scopes in RAM: each one's entries and index, within a bound on their total size."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from weakref import WeakValueDictionary

from tiered_memory.entry import FOREVER, Address, Entry, Versions
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.store.heads import Head

_MEMORY_BYTES = 250  # what we keep for each memory, beside the index


class CachedScope:
    """A copy of what Chroma held for a scope at `head`, which is None when the copy cannot be trusted."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.lock = threading.RLock()  # around any use of the copy
        self.writing = threading.RLock()  # around a whole change, so that readers need not wait for Chroma
        self.reset(())

    def reset(self, entries: Iterable[Entry]) -> None:
        self.head: Head | None = None
        self.index = ScopeIndex()
        self.memories: dict[str, Versions] = {}
        self.sessions: dict[str, dict[str, None]] = {}  # the ids of each one's memories that are not archived
        self.healed: set[str] = set()  # memories whose vectors Chroma lacks
        self.last_seq = 0
        grouped = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.order):
            grouped[entry.id].append(entry)
        spans = (span for versions in grouped.values() for span in _validity(versions))
        self.index = self.index.changed(sorted(spans, key=lambda span: span[0].seq))
        for versions in sorted(grouped.values(), key=lambda versions: versions[-1].seq):
            self._file(versions)

    def update(self, changes: Mapping[str, Versions]) -> None:
        """Replaces the index and the tables, which snapshots hold."""
        if not changes:
            return
        puts, removes = [], []
        for id, versions in changes.items():
            known = {entry.key: (entry, until) for entry, until in _validity(self.memories.get(id, ()))}
            for entry, until in _validity(versions):
                if known.pop(entry.key, None) != (entry, until) or entry.vectors is not None:
                    puts.append((entry, until))
            removes += known
        self.index = self.index.changed(puts, removes)
        self.memories = dict(self.memories)
        self.sessions = {session: dict(ids) for session, ids in self.sessions.items()}
        for id, versions in changes.items():
            before = self.memories.get(id, ())
            if before and (session := _session(before)) not in (None, _session(versions)):
                del self.sessions[session][id]
                if not self.sessions[session]:
                    del self.sessions[session]
            if versions:
                self._file(versions)
            else:
                self.memories.pop(id, None)

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + _MEMORY_BYTES * (len(self.memories) + 4)

    def _file(self, versions: Versions | list[Entry]) -> None:
        id = versions[-1].id
        self.memories[id] = tuple(self.index.entry(version.key) for version in versions)
        self.last_seq = max(self.last_seq, *(version.seq for version in versions))
        if (session := _session(versions)) is not None:
            self.sessions.setdefault(session, {})[id] = None


def _session(versions: Versions | list[Entry]) -> str | None:
    return versions[-1].session if versions and not versions[-1].archived else None


def _validity(versions: Versions | list[Entry]) -> Iterator[tuple[Entry, int]]:
    """Each version, and when the next displaced it."""
    return zip(versions, [*(version.valid_from for version in versions[1:]), FOREVER], strict=False)


class ScopeCache:
    """A scope that a call is using outlives its eviction, so there are never two copies of one."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._in_use: WeakValueDictionary[Address, CachedScope] = WeakValueDictionary()
        self._recent: OrderedDict[CachedScope, int] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, address: Address) -> CachedScope:
        with self._lock:
            return self._in_use.get(address) or self._in_use.setdefault(address, CachedScope(address))

    def keep(self, scope: CachedScope) -> None:
        """Note a use of the scope, and its size. The latest is kept even if it alone exceeds the bound."""
        size = scope.nbytes
        with self._lock:
            self._bytes += size - self._recent.pop(scope, 0)
            self._recent[scope] = size
            while self._bytes > self._max_bytes and len(self._recent) > 1:
                self._bytes -= self._recent.popitem(last=False)[1]

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()
            self._bytes = 0
