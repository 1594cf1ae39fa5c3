"""Reading and writing one collection, a page at a time, at any size."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import Any, Final, NamedTuple

import numpy as np
from chromadb.api.models.Collection import Collection
from chromadb.errors import InternalError

from tiered_memory.entry import Vectors
from tiered_memory.store.connection import Connection
from tiered_memory.threads import pacer

_LOST_VECTOR: Final = re.compile("Error finding id|Error getting embedding")
_DISK_FACTOR: Final = 8  # a text is also in Chroma's queue, its full-text index and the journal
_ROW_CHARACTERS: Final = 4_000  # a row with this many takes as long to write as two rows
_OVERLAP: Final = 10
WHOLE_ANSWER: Final = 32  # a server may cut an answer short, but not to fewer rows than this


class Row(NamedTuple):
    id: str
    fields: dict[str, Any]
    text: str | None = None
    vector: Vectors | None = None


class Table:
    """A missing collection reads as empty. Rows are added and deleted, and never changed."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def create(self) -> None:
        self._connection.use(self.name, lambda collection: None, create=True)

    def page(
        self, where: Any, offset: int, limit: int | None, *, fields: bool = True
    ) -> tuple[Hashable, list[Row]]:
        """The collection's identity, or None if it is missing, and rows in the order they were added."""

        def get(collection: Collection) -> tuple[Hashable, Any]:
            include: list[Any] = ["metadatas"] if fields else []
            return collection.id, collection.get(where=where, limit=limit, offset=offset, include=include)

        identity, page = self._connection.use(self.name, get) or (None, None)
        return identity, _rows(page)

    def scan(self, where: Any = None, *, fields: bool = False) -> list[Row]:
        """Every row that matches and exists throughout, in the order they were added."""
        if not self._connection.shared:
            return self.page(where, 0, None, fields=fields)[1]
        found: dict[str, Row] = {}
        offset = 0
        while True:
            rows = self.page(where, offset, self._connection.read_size, fields=fields)[1]
            # Pages overlap. If this one does not, so many rows were deleted that we would skip some.
            if offset and not (rows and rows[0].id in found):
                offset = max(offset - self._connection.read_size // 2, 0)
                continue
            found.update((row.id, row) for row in rows)
            if len(rows) < WHOLE_ANSWER:
                return list(found.values())
            offset += len(rows) - _OVERLAP

    def get(self, ids: Sequence[str], *, texts: bool = False, vectors: bool = False) -> list[Row]:
        """The rows that exist. One whose vector was lost in a crash comes without it."""
        found: list[Row] = []
        size = self._connection.read_size
        for start in range(0, len(ids), size):
            wanted = list(ids[start : start + size])
            # A server may cut a page short, so only an empty answer means that the rest do not exist.
            while wanted and (rows := self._get(wanted, texts, vectors)):
                found += rows
                given = {row.id for row in rows}
                wanted = [id for id in wanted if id not in given]
        return found

    def add(self, rows: Iterable[Row]) -> bool:
        """Add rows in order, leaving alone those that exist. False if the collection is missing."""
        return all(self.add_at_once(batch) for batch in pacer.paced(self._batches(rows)))

    def add_at_once(self, rows: Sequence[Row]) -> bool:
        """In one atomic request."""
        ids, fields, texts, vectors = map(list, zip(*rows, strict=True))
        matrix = np.stack(vectors)
        self._connection.reserve(sum(map(_characters, rows)) * _DISK_FACTOR + matrix.nbytes * 3)

        def add(collection: Collection) -> bool:
            collection.add(ids=ids, embeddings=matrix, metadatas=fields, documents=texts)
            return True

        return bool(self._connection.use(self.name, add, writes=True))

    def delete(self, ids: Sequence[str]) -> None:
        size = self._connection.write_size
        for start in pacer.paced(range(0, len(ids), size)):
            batch = list(ids[start : start + size])
            self._connection.reserve(1_000 * len(batch))
            self._connection.use(self.name, methodcaller("delete", ids=batch), writes=True)

    def _get(self, ids: list[str], texts: bool, vectors: bool) -> list[Row]:
        include: list[Any] = ["metadatas", "documents"] if texts else ["metadatas"]

        def get(collection: Collection) -> Any:
            try:
                return collection.get(ids, include=[*include, "embeddings"] if vectors else include)
            except InternalError as error:
                if not _LOST_VECTOR.search(str(error)):
                    raise
                return collection.get(ids, include=include)

        return _rows(self._connection.use(self.name, get))

    def _batches(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        batch: list[Row] = []
        weight = 0
        for row in rows:
            batch.append(row)
            weight += 1 + _characters(row) // _ROW_CHARACTERS
            if weight >= self._connection.write_size:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch


def _rows(page: Any) -> list[Row]:
    if not page:
        return []
    missing = [None] * len(page["ids"])
    found = page["embeddings"]
    matrix = missing if found is None or len(found) != len(missing) else np.asarray(found, np.float32)
    fields = [given or {} for given in page["metadatas"] or missing]
    return list(map(Row, page["ids"], fields, page["documents"] or missing, matrix))


def _characters(row: Row) -> int:
    return len(row.text or "") + sum(len(value) for value in row.fields.values() if isinstance(value, str))
