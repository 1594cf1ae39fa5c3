"""Reading and writing one collection, a page at a time, at any size."""

import re
from collections.abc import Iterator, Sequence
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

import numpy as np
from chromadb.api.models.Collection import Collection
from chromadb.errors import InternalError

from tiered_memory.entry import Vectors
from tiered_memory.store.connection import Connection

T = TypeVar("T")

_LOST_VECTOR = re.compile("Error finding id|Error getting embedding")
_DISK_FACTOR = 8  # a text is also in Chroma's queue, its full-text index and the journal


class Row(NamedTuple):
    """On a write, `fields` are merged into those stored, and None deletes one."""

    id: str
    fields: dict[str, Any] | None = None
    text: str | None = None
    vector: Vectors | None = None


class Table:
    """A missing collection reads as empty, and is created by the first write."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def ids(self, where: dict[str, Any] | None = None) -> list[str]:
        if not self._connection.shared:
            return self._page(where, None, None)
        ids: list[str] = []
        while True:
            # Pages overlap by a row. If it has moved, rows were deleted meanwhile and we would skip some.
            page = self._page(where, self._connection.batch_size, max(len(ids) - 1, 0))
            if ids and page[:1] != ids[-1:]:
                ids = []
            elif fresh := page[1:] if ids else page:
                ids += fresh
            else:
                return ids

    def get(self, ids: Sequence[str], *, texts: bool = False, vectors: bool = False) -> Iterator[Row]:
        """The rows that exist. One whose vector was lost in a crash comes without it."""
        for wanted in self.batches(ids):
            # A server may cut a page short, so only an empty answer means that the rest do not exist.
            while wanted and (rows := self.get_page(wanted, texts=texts, vectors=vectors)):
                yield from rows
                found = {row.id for row in rows}
                wanted = [id for id in wanted if id not in found]

    def get_page(self, ids: Sequence[str], *, texts: bool = False, vectors: bool = False) -> list[Row]:
        include: list[Any] = ["metadatas", "documents"] if texts else ["metadatas"]

        def get(collection: Collection) -> Any:
            try:
                return collection.get(list(ids), include=[*include, "embeddings"] if vectors else include)
            except InternalError as error:
                if not _LOST_VECTOR.search(str(error)):
                    raise
                return collection.get(list(ids), include=include)

        if not (page := self._connection.use(self.name, get)):
            return []
        missing = [None] * len(page["ids"])
        found = page["embeddings"]
        matrix = missing if found is None or len(found) != len(missing) else np.asarray(found, np.float32)
        return list(map(Row, page["ids"], page["metadatas"], page["documents"] or missing, matrix))

    def upsert(self, rows: Sequence[Row]) -> None:
        """One atomic write, of at most a batch."""
        self._write("upsert", rows)

    def add(self, rows: Sequence[Row]) -> None:
        """Leaves alone the rows that exist."""
        self._write("add", rows)

    def update(self, rows: Sequence[Row]) -> None:
        """Changes only fields, and only of rows that exist."""
        self._write("update", rows)

    def delete(self, ids: Sequence[str]) -> None:
        for batch in self.batches(ids):
            self._connection.reserve(1_000 * len(batch))
            self._connection.use(self.name, methodcaller("delete", ids=list(batch)))

    def batches(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        size = self._connection.batch_size
        return (items[start : start + size] for start in range(0, len(items), size))

    def _page(self, where: Any, limit: int | None, offset: int | None) -> list[str]:
        page = self._connection.use(
            self.name, lambda collection: collection.get(where=where, limit=limit, offset=offset, include=[])
        )
        return page["ids"] if page else []

    def _write(self, method: str, rows: Sequence[Row]) -> None:
        ids, fields, texts, vectors = map(list, zip(*rows, strict=True))
        columns: dict[str, Any] = {"ids": ids, "metadatas": fields}
        size = sum(len(str(row.fields)) + len(row.text or "") for row in rows) * _DISK_FACTOR
        if method != "update":
            columns |= {"documents": texts, "embeddings": np.stack(vectors)}
            size += columns["embeddings"].nbytes * 3
        self._connection.reserve(size)
        self._connection.use(self.name, methodcaller(method, **columns), create=True)
