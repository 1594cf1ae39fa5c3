"""From what the user passed as a location to a connection."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from chromadb.api import ClientAPI

from tiered_memory.errors import InvalidInputError, StorageError
from tiered_memory.store.connection import Connection, InRam
from tiered_memory.store.folder import Folder
from tiered_memory.store.internals import Database
from tiered_memory.store.lock import FolderLock
from tiered_memory.store.remote import Access, Attached, Remote, UserClient

LocationLike: TypeAlias = str | os.PathLike[str] | ClientAPI | None


@dataclass(frozen=True, eq=False)
class Location:
    """`target` is a resolved folder, a URL, a client or None."""

    target: Path | str | ClientAPI | None
    access: Access
    timeout: float

    @classmethod
    def of(cls, given: LocationLike, access: Access, timeout: float) -> "Location":
        if isinstance(given, str) and given.lower().startswith(("http://", "https://")):
            return cls(given, access, timeout)
        if access != Access():
            raise InvalidInputError("headers, tenant, database and verify need a URL as the location.")
        if isinstance(given, str | os.PathLike):
            path = os.fspath(given)
            if not path.strip() or "://" in path or "\0" in path:
                raise InvalidInputError("location must be a folder or an http(s) URL. For RAM, leave it out.")
            return cls(Path(path).expanduser().resolve(), access, timeout)
        if given is not None and not hasattr(given, "get_or_create_collection"):
            raise InvalidInputError(
                f"location must be a folder, a URL or a Chroma client, not {type(given).__name__}."
            )
        return cls(given, access, timeout)

    @property
    def identity(self) -> Hashable:
        """Equal for locations that can share a connection."""
        if isinstance(self.target, str):
            return self.target, self.access, self.timeout
        if isinstance(self.target, Path):
            return self.target
        return self if self.target is None else id(self.target)

    @property
    def can_be_reopened(self) -> bool:
        return isinstance(self.target, Path | str)

    def connect(self, *, create: bool) -> Connection:
        if isinstance(self.target, str):
            return Remote(self.target, self.access, self.timeout)
        if not isinstance(self.target, Path):
            return InRam() if self.target is None else UserClient(self.target, self.timeout)
        try:
            if not create and not Database(self.target).path.exists():
                raise StorageError(f"There is no store at {self.target}.")
            lock = FolderLock(self.target)
            # While its server is down, taking the folder would keep that server from starting again.
            is_served = lock.is_served() or lock.has_workers()
        except OSError as error:
            raise StorageError(f"Cannot open {self.target}: {error.strerror}.") from error
        return Attached(self.target, self.timeout) if is_served else Folder(self.target)
