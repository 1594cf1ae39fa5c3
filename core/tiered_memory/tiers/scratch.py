"""The working tier, which lives in RAM."""

import threading
from collections.abc import Callable, Hashable, Mapping

from tiered_memory.entry import Address, Entry, Versions


class Scratch:
    """Each scope's working memories by id, oldest first. They are void once the scope has been cleared."""

    def __init__(self) -> None:
        self._scopes: dict[Address, tuple[Hashable, Mapping[str, Versions]]] = {}
        self._lock = threading.Lock()
        self.size = 0

    def get(self, address: Address, cleared: Hashable) -> Mapping[str, Versions]:
        """`cleared` is the scope's mark of its last clearing."""
        mark, memories = self._scopes.get(address, (cleared, {}))
        if mark == cleared:
            return memories
        self.set(address, cleared, {})
        return {}

    def set(self, address: Address, cleared: Hashable, memories: Mapping[str, Versions]) -> None:
        with self._lock:
            _, before = self._scopes.pop(address, (None, {}))
            self.size += len(memories) - len(before)
            if memories:
                self._scopes[address] = cleared, memories

    def convert(self, convert: Callable[[list[Entry]], list[Entry]]) -> None:
        with self._lock:
            for address, (cleared, memories) in self._scopes.items():
                self._scopes[address] = cleared, {id: tuple(convert(list(v))) for id, v in memories.items()}

    def addresses(self) -> list[Address]:
        """The one that was written longest ago comes first."""
        with self._lock:
            return list(self._scopes)

    def all(self) -> list[Versions]:
        with self._lock:
            return [versions for _, memories in self._scopes.values() for versions in memories.values()]
