"""What all objects on one store share in a process: its backend, and its scopes in RAM."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from weakref import WeakValueDictionary

from tiered_memory.engine.scope import Scope
from tiered_memory.entry import Address
from tiered_memory.settings import Settings
from tiered_memory.store.backend import Backend
from tiered_memory.store.location import Location
from tiered_memory.store.migrations import open_backend

logger = logging.getLogger(__name__)


class OpenStore:
    """It has one `Scope` for each address. Past `max_bytes`, idle ones lose their contents."""

    def __init__(self, backend: Backend, max_bytes: int) -> None:
        self.backend, self.holders = backend, 0
        self._max_bytes, self._bytes = max_bytes, 0
        self._scopes: WeakValueDictionary[Address, Scope] = WeakValueDictionary()
        self._recent: OrderedDict[Scope, int] = OrderedDict()
        self._unsaved: dict[Address, Scope] = {}  # kept until consolidation has seen to them
        self._lock = threading.Lock()

    def scope(self, address: Address) -> Scope:
        with self._lock:
            return self._scopes.get(address) or self._scopes.setdefault(address, Scope(self.backend, address))

    def keep(self, scope: Scope) -> None:
        """Note a use of the scope. The latest is kept even if it alone exceeds the bound."""
        size, evicted = scope.nbytes, []
        with self._lock:
            if scope.has_unsaved_work:
                self._unsaved[scope.address] = scope
            else:
                self._unsaved.pop(scope.address, None)
            self._bytes += size - self._recent.pop(scope, 0)
            self._recent[scope] = size
            while self._bytes > self._max_bytes and len(self._recent) > 1:
                idle, size = self._recent.popitem(last=False)
                self._bytes -= size
                evicted.append(idle)
        for idle in evicted:
            idle.evict()

    def unsaved(self, namespace: str | None) -> list[Address]:
        with self._lock:
            return [address for address in self._unsaved if address.namespace == namespace]

    def evict_all(self) -> None:
        with self._lock:
            scopes, self._bytes = list(self._scopes.values()), 0
            self._recent.clear()
        for scope in scopes:
            scope.evict()

    def close(self) -> None:
        self.evict_all()
        self.backend.connection.close()


class OpenStores:
    """Those of this process, each closed when its last holder lets go."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # for an object that opens its store again after a fork
        self._doors_lock = threading.Lock()
        self._open: dict[Hashable, OpenStore] = {}
        self._doors: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
        self._inherited: list[OpenStore] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    def acquire(self, location: Location, settings: Settings, *, create: bool) -> OpenStore:
        with self._door(location):
            store = self._open.get(location.identity)
            if store is None or not store.backend.connection.is_current():
                if store is not None:
                    store.close()
                store = self._open[location.identity] = _open(location, settings, create)
            else:
                store.backend.control.latest()  # which raises if its server is down
            store.holders += 1
        shards = store.backend.manifest.shards
        if "shards" in settings.model_fields_set and settings.shards != shards:
            logger.warning("This store was created with shards=%s, and keeps that layout.", shards)
        return store

    def release(self, location: Location, store: OpenStore) -> None:
        with self._door(location):
            store.holders -= 1
            if not store.holders:
                if self._open.get(location.identity) is store:
                    del self._open[location.identity]
                store.close()

    def _door(self, location: Location) -> "threading.RLock":
        """Each location has its own, so that a silent server or a long migration holds up no other store."""
        with self._doors_lock:
            return self._doors.setdefault(location.identity, threading.RLock())

    def _disown(self) -> None:
        # The parent's engines have no threads here. They are kept, because even freeing one would hang.
        self._inherited += self._open.values()
        self.lock, self._open = threading.RLock(), {}
        self._doors_lock, self._doors = threading.Lock(), WeakValueDictionary()


def _open(location: Location, settings: Settings, create: bool) -> OpenStore:
    connection = location.connect(create=create)
    try:
        return OpenStore(open_backend(connection, settings.shards, create=create), settings.cache_bytes)
    except BaseException:
        connection.close()
        raise


open_stores = OpenStores()
