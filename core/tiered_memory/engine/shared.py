"""What all objects on one store share in a process: the connection, the cache and the unsaved uses."""

import logging
import os
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tiered_memory.engine.cache import CachedScope, ScopeCache
from tiered_memory.entry import Address, Entry, Versions
from tiered_memory.settings import Settings
from tiered_memory.store.heads import Head, Heads, LocalHeads
from tiered_memory.store.location import Location
from tiered_memory.store.rows import row_id
from tiered_memory.store.shared_heads import SharedHeads
from tiered_memory.store.store import Store

logger = logging.getLogger(__name__)

Heal = Callable[[list[Entry], str], list[Entry]]
"""Gives vectors to entries that lost theirs, with the embedder of the generation named."""


class Use(NamedTuple):
    recalls: int
    at: int


class Engine:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        shared = store.connection.shared
        self.heads: Heads = (
            SharedHeads(store, settings.timeout.total_seconds()) if shared else LocalHeads(store)
        )
        self.cache = ScopeCache(settings.cache_bytes)
        # Recalls that consolidation has yet to save. A scope's part is guarded by its lock.
        self.uses: dict[Address, dict[str, Use]] = {}
        self.holders = 0

    def refresh(self, scope: CachedScope, head: Head, heal: Heal) -> Head:
        """Bring the copy up to `head`, or later. The caller holds its lock."""
        while (changed := head.changes_since(scope.head)) != []:
            scope.head = None
            entries = self.store.load(scope.address, head.generation, changed)
            lost = [entry for entry in entries if entry.vectors is None]
            if lost:
                logger.warning("Embedding %d memories again, whose vectors Chroma lacks.", len(lost))
                entries = [entry for entry in entries if entry.vectors is not None] + heal(
                    lost, head.generation
                )
                self.uses.setdefault(scope.address, {})  # so that consolidation saves them
            if changed is None:
                scope.reset(entries)
            else:
                _patch(scope, entries, set(changed))
            scope.healed.update(entry.id for entry in lost)
            scope.head = head
            # The collections may have been replaced while we read them.
            if (latest := self.heads.read(scope.address)).generation != head.generation:
                head = latest
        scope.head = head
        return head


def _patch(scope: CachedScope, found: list[Entry], changed_rows: set[str]) -> None:
    changes: dict[str, Versions] = {}
    if deleted := changed_rows.difference(row_id(scope.address, entry) for entry in found):
        for id, versions in scope.memories.items():
            kept = tuple(version for version in versions if row_id(scope.address, version) not in deleted)
            if len(kept) < len(versions):
                changes[id] = kept
    for entry in sorted(found, key=lambda entry: entry.seq):
        known = changes.get(entry.id, scope.memories.get(entry.id, ()))
        others = (version for version in known if version.key != entry.key)
        changes[entry.id] = tuple(sorted([*others, entry], key=lambda version: version.order))
    scope.update(changes)


class Engines:
    """The open engines of this process, each closed when its last holder lets go."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._open: dict[Hashable, Engine] = {}
        self._inherited: list[Engine] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    def acquire(self, location: Location, settings: Settings, *, create: bool) -> Engine:
        with self.lock:
            engine = self._open.get(location.identity)
            if engine is None or not engine.store.connection.is_current():
                if engine is not None:
                    engine.store.connection.close()
                    engine.cache.clear()
                engine = self._open[location.identity] = _start(location, settings, create)
            engine.holders += 1
        shards = engine.store.manifest.shards
        if "shards" in settings.model_fields_set and settings.shards != shards:
            logger.warning("This store was created with shards=%s, and keeps that layout.", shards)
        return engine

    def release(self, location: Location, engine: Engine) -> None:
        with self.lock:
            engine.holders -= 1
            if not engine.holders:
                if self._open.get(location.identity) is engine:
                    del self._open[location.identity]
                engine.cache.clear()
                engine.store.connection.close()

    def _disown(self) -> None:
        # The parent's engines have no threads here. They are kept, because even freeing one would hang.
        self._inherited += self._open.values()
        self.lock, self._open = threading.RLock(), {}


def _start(location: Location, settings: Settings, create: bool) -> Engine:
    connection = location.connect(create=create)
    try:
        return Engine(Store(connection, settings.shards, create=create), settings)
    except BaseException:
        connection.close()
        raise


engines = Engines()
