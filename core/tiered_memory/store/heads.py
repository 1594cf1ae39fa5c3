"""Taking turns to write a scope, and telling whether a cached copy of it is still good."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tiered_memory.entry import Address
from tiered_memory.store.store import Store


class Head(NamedTuple):
    """The state of a scope. Within an `era`, `revision` counts changed rows and `log` names the latest."""

    era: tuple[str, str]
    cleared: tuple[str, str]  # changes when the namespace or the scope is cleared, which voids its scratch
    revision: int = 0
    log: str = ""

    @property
    def generation(self) -> str:
        return self.era[0]

    def changes_since(self, older: "Head | None") -> list[str] | None:
        """The rows to read again, or None for all."""
        if older is None or older.era != self.era:
            return None
        missed, log = self.revision - older.revision, self.log.split()
        return list(dict.fromkeys(log[len(log) - missed :])) if 0 <= missed <= len(log) else None


@dataclass
class Claim:
    """The right to write a scope. `head` is brought up to date when the claim ends."""

    head: Head
    changed_rows: list[str] = field(default_factory=list)
    clears: bool = False


class Heads(Protocol):
    def read(self, address: Address) -> Head: ...

    def claim(self, address: Address) -> AbstractContextManager[Claim]: ...

    def clear_namespace(self, namespace: str | None) -> None:
        """Void all its scratch. Returns once writes that had not heard of it are done."""

    def freeze(self) -> AbstractContextManager[None]:
        """Keep all writers out."""


def new_token() -> str:
    return secrets.token_hex(6)


class LocalHeads:
    """For a database that is ours alone: every write goes through the cache, so it is never stale."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cleared: dict[Address | str | None, str] = {}
        self._writing = threading.RLock()

    def read(self, address: Address) -> Head:
        cleared = self._cleared.get(address.namespace, ""), self._cleared.get(address, "")
        return Head((self._store.manifest.generation, ""), cleared)

    @contextmanager
    def claim(self, address: Address) -> Iterator[Claim]:
        with self._writing:
            claim = Claim(self.read(address))
            yield claim
            if claim.clears:
                self._cleared[address] = new_token()
                claim.head = self.read(address)

    def clear_namespace(self, namespace: str | None) -> None:
        with self._writing:
            self._cleared[namespace] = new_token()

    @contextmanager
    def freeze(self) -> Iterator[None]:
        with self._writing:
            yield
