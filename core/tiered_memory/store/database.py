"""What we must do to Chroma's SQLite file directly, because its API cannot."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

from tiered_memory.store.manifest import CONTROL, MANIFEST


class Database:
    """Methods that write need the engine to be stopped."""

    FILE: Final = "chroma.sqlite3"

    def __init__(self, folder: Path) -> None:
        self.path = folder / self.FILE

    def format(self) -> int | None:
        """The store's format, if it can be told. Merely starting an engine would change the file."""
        query = """
            SELECT int_value FROM collections
            JOIN segments ON segments.collection = collections.id
            JOIN embeddings ON embeddings.segment_id = segments.id
            JOIN embedding_metadata ON embedding_metadata.id = embeddings.id
            WHERE collections.name = ? AND embedding_id = ? AND key = 'format'"""
        with suppress(sqlite3.Error):
            for (format,) in self._run(query, CONTROL, MANIFEST) if self.path.exists() else ():
                return int(format)
        return None

    def index_folders(self, collection: str) -> list[Path]:
        query = """
            SELECT segments.id FROM segments JOIN collections ON collections.id = segments.collection
            WHERE segments.scope = 'VECTOR' AND collections.name = ?"""
        folders = (self.path.with_name(segment) for (segment,) in self._run(query, collection))
        return [folder for folder in folders if folder.is_dir()]

    def withdraw_unapplied(self, collection: str) -> None:
        """A failed write can stay in Chroma's queue, where it blocks reads and is applied later.

        Nothing else can be waiting there: each collection is read, and so caught up, before it is written.
        """
        statement = """
            DELETE FROM embeddings_queue WHERE seq_id IN (
                SELECT queue.seq_id FROM embeddings_queue AS queue
                JOIN collections ON collections.id = substr(queue.topic, -36) AND collections.name = ?
                WHERE queue.seq_id > (
                    SELECT coalesce(max(applied.seq_id), 0) FROM max_seq_id AS applied
                    JOIN segments ON segments.id = applied.segment_id AND collection = collections.id))"""
        self._run(statement, collection)

    def scrub(self) -> None:
        """Deleted rows linger in the queue, in the full-text index and in free pages."""
        self._run("DELETE FROM embeddings_queue WHERE substr(topic, -36) NOT IN (SELECT id FROM collections)")
        self._run("INSERT INTO embedding_fulltext_search(embedding_fulltext_search) VALUES('rebuild')")
        self._run("VACUUM")

    def _run(self, statement: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()
