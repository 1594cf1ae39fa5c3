"""Reading format 1, which has a row for each version, and a row `<version>.<n>` for each further passage."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Final

from chromadb.api import ClientAPI

from tiered_memory.entry import Address, Entry
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Version, earlier_entry, stacked
from tiered_memory.store.connection import Connection, find
from tiered_memory.store.control import CONTROL, FORMAT, FORMAT_ROW, Control, Manifest
from tiered_memory.store.ledger import new_token
from tiered_memory.store.rebuild import steps
from tiered_memory.store.table import EVERYTHING, Row, Table

_NEW_CONTROL: Final = f"{CONTROL}.new-control"
_OLD_CONTROL: Final = f"{CONTROL}.old-control"


def is_half_replaced(connection: Connection) -> bool:
    return Control(connection, _NEW_CONTROL).format() is not None


def replace_control(connection: Connection) -> None:
    """If it is of format 1. A worker of that reads the format before each call, so raising it stops the next.

    One that is in the middle of a write still has to write to the control collection before it returns. We
    swap that collection for one whose vectors have another size, so that it gets an error instead.
    """

    def old_manifest(client: ClientAPI) -> tuple[Any, dict[str, Any]]:
        """By one handle throughout, since another worker may give the name to the new collection."""
        collection = find(client, CONTROL)
        found = collection.get([FORMAT_ROW])["metadatas"] if collection else None
        return collection, dict(found[0]) if found else {}

    collection, fields = connection.run(old_manifest)
    if "kind" not in fields:
        if fields:
            connection.run(lambda _: collection.update([FORMAT_ROW], metadatas=[{"format": FORMAT}]))
            generation = connection.run(old_manifest)[1].get("generation", fields["generation"])
            mark, new = Control(connection).embedder(generation), Control(connection, _NEW_CONTROL)
            new.create(Manifest(0, fields["shards"] or None, "", format=1))
            new.embedder(generation, first=mark)
            new.add("source", f"source.{generation}", generation=generation)
        if collection:
            connection.run(lambda _: collection.modify(name=f"{_OLD_CONTROL}.{new_token()}"))
        connection.use(_NEW_CONTROL, lambda found: found.modify(name=CONTROL))
    connection.forget_handles()


def shut_out(backend: Backend) -> list[str]:
    connection = backend.connection
    connection.drop([name for name in connection.collections() if name.startswith(_OLD_CONTROL)])
    return [row.fields["generation"] for row in backend.control.table.find({"kind": "source"}).rows]


def is_version(id: str) -> bool:
    return "." not in id


def address(row: Row) -> Address:
    return Address(*json.loads(row.fields["entry"])["address"])


def versions(table: Table, address: Address, ids: Sequence[str]) -> Iterator[Version]:
    for row in (row for step in steps(ids) for row in table.get(step, EVERYTHING)):
        apart = {name: row.fields[name] for name in ("metadata", "episode") if name in row.fields}
        entry = upgraded(earlier_entry(json.loads(row.fields["entry"]) | apart, row))
        further = [f"{row.id}.{number}" for number in range(1, len(entry.spans))]
        passages = {passage.id: passage.vector for passage in table.get(further, EVERYTHING)}
        yield Version(entry, stacked([row.vector, *map(passages.get, further)]))


def upgraded(entry: Entry) -> Entry:
    """Format 1 told a fact that an LLM had learned only by its metadata, which named the turn."""
    learned = re.fullmatch(r'\{"source":"([0-9a-f]{32})"\}', entry.metadata)
    return replace(entry, source=learned[1], by_model=True) if learned else entry
