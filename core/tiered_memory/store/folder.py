"""An embedded Chroma engine on a folder that this process owns, and its repair."""

import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection

from tiered_memory.errors import StorageError
from tiered_memory.store.client import PrivateClient
from tiered_memory.store.connection import Connection, T
from tiered_memory.store.database import Database
from tiered_memory.store.index_files import is_torn, wipe_spare_room
from tiered_memory.store.lock import FolderLock
from tiered_memory.store.manifest import check_format

logger = logging.getLogger(__name__)

_SPARE_BYTES: Final = 2 * 2**20  # for SQLite's journal and a flush of the vector index


class Folder(Connection):
    shared = False
    batch_size = 5_000  # Chroma's limit is 5,461

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path, self._database = path, Database(path)
        self.ownership = FolderLock(path)
        self.ownership.acquire()
        self._wiped: set[tuple[str, bool]] = set()

    def use(self, name: str, action: Callable[[Collection], T], *, create: bool = False) -> T | None:
        def on_sound_index(collection: Collection) -> T:
            # An engine loads an index on its first call, and lays out a new one then or on its first write.
            if (name, create) in self._wiped:
                return action(collection)
            if (name, not create) not in self._wiped and any(
                map(is_torn, self._database.index_folders(name))
            ):
                self._repair(name, "its last flush was cut short")
            result = action(collection)
            self._wiped.add((name, create))
            with suppress(sqlite3.Error, OSError):  # the action is done, and must not be reported as failed
                for folder in self._database.index_folders(name):
                    wipe_spare_room(folder)
            return result

        with self._lock:
            try:
                return super().use(name, on_sound_index, create=create)
            except StorageError:
                if create:
                    with suppress(StorageError), self._stopped():
                        self._database.withdraw_unapplied(name)
                raise

    def reserve(self, size: int) -> None:
        """Chroma can hang or lose vectors on a full disk, so it is never let near one."""
        with self._translating():
            free, needed = shutil.disk_usage(self._path).free, size + _SPARE_BYTES
        if free < needed:
            raise StorageError(
                f"The disk of {self._path} is full: {free / 2**20:.1f} MB is free, and this needs "
                f"{needed / 2**20:.1f} MB. Free some space and try again."
            )

    def drop(self, names: list[str]) -> None:
        # Chroma would leave the vectors behind, in folders that nothing names any more.
        if names:
            with self._stopped():
                for name in names:
                    self._remove_vectors(name)
                super().drop(names)

    def scrub(self) -> None:
        with self._stopped():
            self.reserve(self._database.path.stat().st_size)
            self._database.scrub()

    def is_current(self) -> bool:
        return super().is_current() and self.ownership.is_intact()

    def stop_engine(self) -> None:
        """Keep the folder, for another engine to use."""
        super().close()

    def close(self) -> None:
        self.stop_engine()
        self.ownership.release()

    def _connect(self) -> ClientAPI:
        if not self.ownership.is_intact():
            raise StorageError(f"{self._path} was deleted or replaced while it was open. Open it again.")
        if not self._database.path.exists():
            self.reserve(0)
        if format := self._database.format():
            check_format(format)
        self._wiped.clear()
        return PrivateClient.embedded(str(self._path))

    def _recover(self, error: BaseException, attempt: int, collection: str | None) -> bool:
        """First restart the engine. If the index is still at fault, and not the disk, let it go."""
        with self._stopped():
            if attempt == 2 and collection and "hnsw" in str(error).lower() and "os error" not in str(error):
                self._repair(collection, str(error))
                return True
        return attempt == 1

    def _describe(self, error: BaseException) -> str:
        return f"{super()._describe(error)}. Check that the folder is writable and that its disk is not full."

    def _repair(self, collection: str, damage: str) -> None:
        """The texts are safe in SQLite. Each scope's are embedded again when it is next read."""
        logger.warning("Repairing the damaged vector index of %s in %s: %s", collection, self.name, damage)
        self._remove_vectors(collection)

    def _remove_vectors(self, collection: str) -> None:
        for folder in self._database.index_folders(collection):
            shutil.rmtree(folder)

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        """Stop the engine, to work on its files. The next call starts it again."""
        with self._lock, self._translating():
            self._disconnect()
            yield

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(self._describe(error)) from error
