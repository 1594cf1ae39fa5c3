"""A store's entries, by scope."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tiered_memory.entry import Address, Entry
from tiered_memory.errors import StorageError
from tiered_memory.store import rows
from tiered_memory.store.connection import Connection
from tiered_memory.store.manifest import (
    CONTROL,
    EmbedderMark,
    Manifest,
    create_manifest,
    create_mark,
    read_manifest,
    read_mark,
)
from tiered_memory.store.table import Row, Table

Advance: TypeAlias = Callable[[float], object]  # is told what further share of a write is done


class Store:
    def __init__(self, connection: Connection, shards: int | None, *, create: bool) -> None:
        self.connection = connection
        self.control = Table(connection, CONTROL)
        manifest = read_manifest(self.control)
        if manifest is None and create:
            create_manifest(self.control, shards, new_generation())
            manifest = read_manifest(self.control)
        if manifest is None:
            raise StorageError(f"There is no store at {connection.name}.")
        self.manifest = manifest
        self._marks: dict[str, EmbedderMark] = {}
        self._expiring: set[str | None] = set()  # namespaces that may have entries with an expiry
        self._surveyed = False

    def embedder(self, generation: str, first: EmbedderMark | None = None) -> EmbedderMark | None:
        """The embedder on record. If there is none yet, `first` is recorded."""
        if generation not in self._marks:
            mark = read_mark(self.control, generation)
            if mark is None and first is not None:
                create_mark(self.control, generation, first)
                mark = read_mark(self.control, generation)
            if mark is not None:
                self._marks[generation] = mark
        return self._marks.get(generation)

    def load(self, address: Address, generation: str, row_ids: Sequence[str] | None = None) -> list[Entry]:
        """A scope's entries, or those in the given rows. One whose vectors were lost has none."""
        table = self._table(address, generation)
        wanted = table.ids(rows.in_scope(address)) if row_ids is None else row_ids
        return [entry for owner, entry in read_entries(table, wanted) if owner == address]

    def write(self, address: Address, generation: str, entries: Sequence[Entry], advance: Advance) -> None:
        """Entries all have vectors, or none has and only their fields change. Atomic up to one batch."""
        table = self._table(address, generation)
        if any(entry.expires_at is not None for entry in entries):
            self._expiring.add(address.namespace)
        whole = all(entry.vectors is not None for entry in entries)
        pending: list[tuple[str, Row]] = []
        for entry in entries:
            if whole:
                pending += [(entry.id, row) for row in rows.to_rows(address, entry)]
            else:
                pending.append((entry.id, Row(rows.row_id(address, entry), rows.to_fields(address, entry))))
        stored: dict[str, None] = {}
        for batch in table.batches(pending):
            try:
                (table.upsert if whole else table.update)([row for _, row in batch])
            except StorageError as error:
                error.stored_ids = list(stored)
                raise
            stored |= dict.fromkeys(id for id, _ in batch)
            advance(len(batch) / len(pending))

    def delete(self, address: Address, generation: str, entries: Sequence[Entry]) -> None:
        """In an order that a crash can cut anywhere: no stray passage, and no old value made current."""
        main = {
            rows.row_id(address, entry): entry for entry in sorted(entries, key=lambda entry: entry.order)
        }
        passages = [
            passage for id, entry in main.items() for passage in rows.passage_ids(id, len(entry.spans))
        ]
        self._table(address, generation).delete([*passages, *main])

    def scan(self, namespace: str | None) -> Iterator[tuple[Address, Entry]]:
        """Every entry of a namespace, without text or vectors."""
        return self._scan(rows.in_namespace(namespace))

    def expiring(self, namespace: str | None) -> list[tuple[Address, Entry]]:
        """Those of `scan` that have an expiry."""
        if not self.connection.shared:  # one look serves all tenants, most of whom have none
            if not self._surveyed:
                self._expiring.update(address.namespace for address, _ in self._scan(rows.EXPIRING))
                self._surveyed = True
            if namespace not in self._expiring:
                return []
        return [found for found in self._scan(rows.expiring_in(namespace)) if found[0].namespace == namespace]

    def tables(self, manifest: Manifest) -> list[Table]:
        names = self.connection.collections()
        return [Table(self.connection, name) for name in names if name.startswith(manifest.prefix)]

    def latest_manifest(self) -> Manifest:
        return (read_manifest(self.control) if self.connection.shared else None) or self.manifest

    def _scan(self, where: dict[str, Any]) -> Iterator[tuple[Address, Entry]]:
        manifest = self.latest_manifest()
        for table in self.tables(manifest):
            yield from map(rows.from_row, table.get(table.ids(where)))
        if self.latest_manifest().generation != manifest.generation:
            raise StorageError("The store was compacted or re-embedded during this call. Try it again.")

    def _table(self, address: Address, generation: str) -> Table:
        return Table(self.connection, Manifest(self.manifest.shards, generation).collection(address))


def new_generation() -> str:
    return secrets.token_hex(4)


def read_entries(table: Table, row_ids: Sequence[str]) -> Iterator[tuple[Address, Entry]]:
    """Whole entries, with their vectors unless some were lost."""
    for batch in table.batches(row_ids):
        found = [(row, *rows.from_row(row)) for row in table.get(batch, texts=True, vectors=True)]
        further = {row.id: rows.passage_ids(row.id, len(entry.spans)) for row, _, entry in found}
        wanted = [id for ids in further.values() for id in ids]
        passages = {row.id: row.vector for row in table.get(wanted, vectors=True)}
        for row, address, entry in found:
            if ids := further[row.id]:
                entry = replace(entry, vectors=rows.stacked([row.vector, *map(passages.get, ids)]))
            yield address, entry
