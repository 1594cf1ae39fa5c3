"""Reading and writing one collection, at any size. Nothing here relies on the order of Chroma's answers."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import Any, Final, NamedTuple

import numpy as np
from chromadb.api.models.Collection import Collection
from chromadb.errors import InternalError

from tiered_memory.entry import Vectors
from tiered_memory.store.connection import Connection
from tiered_memory.threads import pacer

IDS: Final = ()
FIELDS: Final = ("metadatas",)
TEXTS: Final = (*FIELDS, "documents")
EVERYTHING: Final = (*TEXTS, "embeddings")

_LOST_VECTOR: Final = ("Error finding id", "Error getting embedding")
DISK_FACTOR: Final = 8  # a text is also in Chroma's queue, its full-text index and the journal
_ROW_CHARACTERS: Final = 4_000  # a row with this many takes as long to write as two rows
_PLACES: Final = 2**31  # distributed Chroma compares integers in 32 bits
_SPLIT: Final = 8


class Row(NamedTuple):
    id: str
    fields: dict[str, Any]
    text: str | None = None
    vector: Vectors | None = None


class Answer(NamedTuple):
    rows: list[Row]
    is_whole: bool = True
    collection: Hashable = None  # tells it from another that has had its name. None if there is none


def place(name: str, *, last: bool = False) -> dict[str, int]:
    """The field by which a scan divides rows. It reads those that are `last` with or after all others."""
    return {"place": zlib.crc32(name.encode()) // 4 + last * _PLACES // 2}


class Table:
    """A missing collection reads as empty."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def create(self) -> None:
        self._connection.use(self.name, lambda collection: None, create=True)

    def find(self, where: Any, include: Sequence[str] = FIELDS) -> Answer:
        """In one request, and so as of one moment."""
        return self._ask(include, where=where, limit=self._connection.answer_size)

    def scan(self, where: Any, include: Sequence[str] = IDS) -> list[Row]:
        """Every row that matches and exists throughout. An answer that is cut short is asked for in parts."""
        found: dict[str, Row] = {}

        def visit(start: int, size: int) -> None:
            bounds = [{"place": {"$gte": start}}, {"place": {"$lte": start + size - 1}}]
            answer = self.find(where if size == _PLACES else {"$and": [where, *bounds]}, include)
            found.update((row.id, row) for row in answer.rows)
            if not answer.is_whole and size > 1:
                for part in range(start, start + size, step := max(size // _SPLIT, 1)):
                    visit(part, step)

        visit(0, _PLACES)
        return list(found.values())

    def get(self, ids: Sequence[str], include: Sequence[str] = FIELDS) -> list[Row]:
        """The rows that exist. One whose vector was lost in a crash comes without it."""
        found: list[Row] = []
        size = self._connection.read_size
        for start in range(0, len(ids), size):
            wanted = list(ids[start : start + size])
            while wanted:
                answer = self._ask(include, ids=wanted)
                found += answer.rows
                given = {row.id for row in answer.rows}
                wanted = [] if answer.is_whole else [id for id in wanted if id not in given]
        return found

    def add(self, rows: Iterable[Row], on_added: Callable[[int], object] | None = None) -> bool:
        """Add rows in order, leaving alone those that exist. False if the collection is missing."""
        for batch in pacer.paced(self._batches(rows)):
            ids, _, texts, vectors = map(list, zip(*batch, strict=True))
            matrix, placed = np.stack(vectors), [place(row.id) | row.fields for row in batch]
            self._connection.reserve(sum(map(_characters, batch)) * DISK_FACTOR + matrix.nbytes * 3)
            if not self._write("add", ids=ids, embeddings=matrix, metadatas=placed, documents=texts):
                return False
            if on_added:
                on_added(len(batch))
        return True

    def update(self, fields: dict[str, dict[str, Any]]) -> None:
        """Set further fields, by id. Only a migration changes a row."""
        self._write("update", ids=list(fields), metadatas=list(fields.values()))

    def delete(self, ids: Sequence[str]) -> None:
        size = self._connection.write_size
        for start in pacer.paced(range(0, len(ids), size)):
            batch = list(ids[start : start + size])
            self._connection.reserve(1_000 * len(batch))
            self._write("delete", ids=batch)

    def _write(self, verb: str, **arguments: Any) -> bool:
        write = methodcaller(verb, **arguments)
        return bool(self._connection.use(self.name, lambda collection: [write(collection)], writes=True))

    def _ask(self, include: Sequence[Any], **which: Any) -> Answer:
        def get(collection: Collection) -> Answer:
            rows = _rows(get_page(collection, list(include), **which))
            return Answer(rows, self._connection.is_whole(len(rows)), collection.id)

        return self._connection.use(self.name, get) or Answer([])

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


def get_page(collection: Collection, include: list[Any], **which: Any) -> Any:
    """Without any vectors, if one of them is lost."""
    for _ in range(2):  # a row that is deleted just then also seems to have lost its vector
        try:
            return collection.get(**which, include=include)
        except InternalError as error:
            if not any(words in str(error) for words in _LOST_VECTOR):
                raise
    return collection.get(**which, include=[name for name in include if name != "embeddings"])


def _rows(page: Any) -> list[Row]:
    missing = [None] * len(page["ids"])
    found = page["embeddings"]
    matrix = np.asarray(found, np.float32) if np.shape(found)[:1] == (len(missing),) else missing
    fields = [given or {} for given in page["metadatas"] or missing]
    return list(map(Row, page["ids"], fields, page["documents"] or missing, matrix))


def _characters(row: Row) -> int:
    return len(row.text or "") + sum(len(value) for value in row.fields.values() if isinstance(value, str))
