"""An embedded Chroma engine on a folder that this process owns, and its repair."""

import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection

from tiered_memory.errors import StorageError
from tiered_memory.store.connection import EMBEDDED_READ, EMBEDDED_WRITE, Connection, T
from tiered_memory.store.control import CONTROL, FORMAT_ROW, check_format
from tiered_memory.store.internals import Database, PrivateClient, is_torn, wipe_spare_room
from tiered_memory.store.lock import FolderLock

logger = logging.getLogger(__name__)

_SPARE_BYTES: Final = 2 * 2**20  # for SQLite's journal and a flush of the vector index


class Folder(Connection):
    shared = False
    folder: Path
    read_size, write_size, answer_size = EMBEDDED_READ, EMBEDDED_WRITE, None
    _first_process: int | None = None  # to have opened any folder: this one, or the one it was forked from

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), 0)
        self.folder, self._database = path, Database(path)
        self.ownership = FolderLock(path)
        self.ownership.acquire()
        self._wiped: set[tuple[str, bool]] = set()

    def use(
        self, name: str, action: Callable[[Collection], T], *, writes: bool = False, create: bool = False
    ) -> T | None:
        def on_sound_index(collection: Collection) -> T:
            # An engine loads an index on its first call, and lays out a new one then or on its first write.
            if (name, writes) in self._wiped:
                return action(collection)
            is_loaded = (name, not writes) in self._wiped
            if not is_loaded and any(map(is_torn, self._database.index_folders(name))):
                self._repair(name, "its last flush was cut short")
            result = action(collection)
            self._wiped.add((name, writes))
            with suppress(sqlite3.Error, OSError):  # the action is done, and must not be reported as failed
                for folder in self._database.index_folders(name):
                    wipe_spare_room(folder)
                    folder.chmod(self._database.folder_mode)
            return result

        with self._lock:
            try:
                return super().use(name, on_sound_index, writes=writes, create=create)
            except StorageError:
                if writes:
                    with suppress(StorageError), self._stopped():
                        self._database.withdraw_unapplied(name)
                raise

    def reserve(self, size: int) -> None:
        with self._translating():
            require_room(self.folder, size)

    def drop(self, names: list[str]) -> None:
        # Chroma would leave the vectors behind, in folders that nothing names any more.
        with self._lock, self._translating():
            if names and self._wiped:  # it has indexes open, and Windows removes no file that is
                self._disconnect()
            for name in names:
                self._database.remove_vectors(name)
            super().drop(names)

    def scrub(self) -> None:
        with self._stopped():
            self.reserve(self._database.path.stat().st_size)
            self._database.scrub()

    def is_current(self) -> bool:
        return super().is_current() and self.ownership.is_intact()

    def close(self) -> None:
        super().close()
        self.ownership.release()

    def _connect(self) -> ClientAPI:
        if not self.ownership.is_intact():
            raise StorageError(f"{self.folder} was deleted or replaced while it was open. Open it again.")
        if not self._database.path.exists():
            self.reserve(0)
            self._database.path.touch(0o600)
        elif Folder._first_process not in (None, os.getpid()):
            raise StorageError(
                f"Cannot open {self.folder} in a process that was forked after its parent had opened a "
                "folder, since Chroma would hang. Share the folder with `tiered-memory serve`, or start "
                'this process with multiprocessing\'s "spawn" method.'
            )
        Folder._first_process = Folder._first_process or os.getpid()
        if format := self._database.format(CONTROL, FORMAT_ROW):
            check_format(format)
        self._wiped.clear()
        return PrivateClient.embedded(str(self.folder))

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
        self._database.remove_vectors(collection)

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


def require_room(folder: Path, size: int) -> None:
    """Chroma can hang or lose vectors on a full disk, so it is never let near one."""
    free, needed = shutil.disk_usage(folder).free, size + _SPARE_BYTES
    if free < needed:
        raise StorageError(
            f"The disk of {folder} is full: {free / 2**20:.1f} MB is free, and this needs "
            f"{needed / 2**20:.1f} MB. Free some space and try again."
        )
