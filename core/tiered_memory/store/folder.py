"""An embedded Chroma engine on a folder that this process owns, and its repair."""

import logging
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

from chromadb.api import ClientAPI

from tiered_memory.errors import StorageError
from tiered_memory.store.client import PrivateClient
from tiered_memory.store.connection import Connection
from tiered_memory.store.lock import FolderLock

logger = logging.getLogger(__name__)

DATABASE_FILE: Final = "chroma.sqlite3"
_SPARE_BYTES: Final = 2 * 2**20  # for SQLite's journal and a flush of the vector index
_SEGMENTS: Final = """
    SELECT segments.id FROM segments JOIN collections ON collections.id = segments.collection
    WHERE segments.scope = 'VECTOR' AND collections.name = ?"""


class Folder(Connection):
    shared = False
    batch_size = 5_000  # Chroma's limit is 5,461

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self.ownership = FolderLock(path)
        self.ownership.acquire()

    def reserve(self, size: int) -> None:
        """Chroma can hang or lose vectors on a full disk, so it is never let near one."""
        free, needed = shutil.disk_usage(self._path).free, size + _SPARE_BYTES
        if free < needed:
            raise StorageError(
                f"The disk of {self._path} is full: {free / 2**20:.1f} MB is free, and this needs "
                f"{needed / 2**20:.1f} MB. Free some space and try again."
            )

    def drop(self, names: list[str]) -> None:
        # Chroma would leave the vectors behind, in folders that nothing names any more.
        if names:
            with self._lock:
                self._remove_vectors(names)
                super().drop(names)

    def scrub(self) -> None:
        self.reserve((self._path / DATABASE_FILE).stat().st_size)
        with self._database() as database:
            database.execute(
                "DELETE FROM embeddings_queue WHERE substr(topic, -36) NOT IN (SELECT id FROM collections)"
            )
            # The full-text index keeps the letters of deleted rows until it is rebuilt.
            database.execute(
                "INSERT INTO embedding_fulltext_search(embedding_fulltext_search) VALUES('rebuild')"
            )
            database.execute("VACUUM")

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
        if not (self._path / DATABASE_FILE).exists():
            self.reserve(0)
        return PrivateClient.embedded(str(self._path))

    def _recover(self, error: BaseException, attempt: int, collection: str | None) -> bool:
        self._disconnect()
        if attempt == 2 and collection and _is_index_damage(str(error)):
            logger.warning("Repairing the damaged vector index of %s in %s: %s", collection, self.name, error)
            self._remove_vectors([collection])  # texts are safe in SQLite, and are embedded again when read
            return True
        return attempt == 1

    def _describe(self, error: BaseException) -> str:
        return f"{super()._describe(error)}. Check that the folder is writable and that its disk is not full."

    def _remove_vectors(self, collections: list[str]) -> None:
        with self._database() as database:
            for name in collections:
                for (segment,) in database.execute(_SEGMENTS, [name]).fetchall():
                    if (self._path / segment).exists():
                        shutil.rmtree(self._path / segment)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """Chroma's SQLite file, with the engine stopped. The next call starts it again."""
        with self._lock:
            self._disconnect()
            try:
                with closing(sqlite3.connect(self._path / DATABASE_FILE, isolation_level=None)) as database:
                    yield database
            except (sqlite3.Error, OSError) as error:
                raise StorageError(self._describe(error)) from error


def _is_index_damage(message: str) -> bool:
    return "hnsw" in message.lower() and "os error" not in message  # a failing disk is not ours to mend
