"""Opening a store: creating it, or bringing it from an earlier format to today's, one format at a time.

A migration can be killed at any point and run by several workers at once.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Final

from chromadb.api import ClientAPI

from tiered_memory.entry import Address, Entry, digest
from tiered_memory.errors import StorageError
from tiered_memory.records import Tier
from tiered_memory.store import codec
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Receipt, Version
from tiered_memory.store.connection import Connection, find
from tiered_memory.store.control import (
    CONTROL,
    FORMAT_ROW,
    Control,
    Manifest,
    check_format,
    new_generation,
    prefix,
)
from tiered_memory.store.log import Ledger, Line, Summary, memory_key, new_token
from tiered_memory.store.rebuild import STEP, Copy, drop_leftovers
from tiered_memory.store.table import Row, Table

logger = logging.getLogger(__name__)

_NEW_CONTROL: Final = f"{CONTROL}.new-control"
_OLD_CONTROL: Final = f"{CONTROL}.old-control"
_ATTEMPTS: Final = 5  # a step can fail because another worker has just taken it


def open_backend(connection: Connection, shards: int | None, *, create: bool) -> Backend:
    control = Control(connection)
    for attempt in range(_ATTEMPTS, -1, -1):
        try:
            if not (format := _unfinished_format(connection, control, shards, create=create)):
                break
            logger.info("Migrating %s from format %d.", connection.name, format)
            MIGRATIONS[format](connection)
        except _StepError as error:
            if not attempt:
                raise StorageError(str(error)) from error
        connection.forget_handles()
    else:
        raise StorageError(f"The migration of {connection.name} keeps being undone. Stop its older workers.")
    backend = Backend(connection)
    if backend.manifest.leftovers:
        drop_leftovers(backend)
    return backend


class _StepError(StorageError):
    """A failure that another worker's migration may have caused."""


def _unfinished_format(
    connection: Connection, control: Control, shards: int | None, *, create: bool
) -> int | None:
    """The format that the store has yet to leave, if any."""
    format = control.format()
    if format is None and Control(connection, _NEW_CONTROL).format():
        return 1
    if format is None:
        if create:
            control.create(Manifest(0, shards, new_generation()))
        if (format := control.format()) is None:
            raise StorageError(f"There is no store at {connection.name}.")
    check_format(format)
    is_old = any(
        "generation" in row.fields and "kind" not in row.fields for row in control.table.get([FORMAT_ROW])
    )
    return 1 if is_old or control.read()[0].task == "migrate" else None


# From format 1 to format 2


def _from_format_1(connection: Connection) -> None:
    try:
        _replace_control(connection)
        control = Control(connection)
        if (manifest := control.read()[0]).task == "migrate":
            # Only now can no write of format 1 be acknowledged, so only now may the copy begin.
            connection.drop([name for name in connection.collections() if name.startswith(_OLD_CONTROL)])
            generation = _copy(connection, control, manifest)
            control.follow(manifest, generation=generation, task=None, leftovers=True)
            drop_leftovers(Backend(connection))
    except StorageError as error:
        if connection.shared:
            raise _StepError(str(error)) from error
        raise


def _replace_control(connection: Connection) -> None:
    """A worker of format 1 reads the format before each call, so raising that stops its next one.

    One that is in the middle of a write still has to write to the control collection before it returns. We
    swap that collection for one whose vectors have another size, so that it gets an error instead.
    """
    new = Control(connection, _NEW_CONTROL)

    def old_manifest(client: ClientAPI) -> tuple[Any, dict[str, Any]]:
        """By one handle throughout, since another worker may give the name to the new collection."""
        collection = find(client, CONTROL)
        found = collection.get([FORMAT_ROW])["metadatas"] if collection else None
        return collection, dict(found[0]) if found else {}

    collection, fields = connection.run(old_manifest)
    if "kind" in fields:
        return
    if fields:
        connection.run(lambda _: collection.update([FORMAT_ROW], metadatas=[{"format": 2}]))
        generation = connection.run(old_manifest)[1].get("generation", fields["generation"])
        mark = Control(connection).embedder(generation)
        new.create(Manifest(0, fields["shards"] or None, "", "migrate"))
        new.embedder(generation, first=mark)
        new.add("source", f"source.{generation}", generation=generation)
    if collection:
        connection.run(lambda _: collection.modify(name=f"{_OLD_CONTROL}.{new_token()}"))
    connection.forget_handles()
    connection.use(_NEW_CONTROL, lambda found: found.modify(name=CONTROL))
    connection.forget_handles()


def _copy(connection: Connection, control: Control, manifest: Manifest) -> str:
    """Each worker fills a generation of its own, and the first to finish wins."""
    # There is a second source only if a worker of format 1 started a store while the control had no name.
    sources = [row.fields["generation"] for row in control.table.scan({"kind": "source"}, fields=True)]
    marked = [(source, mark) for source in sources if (mark := control.embedder(source))]
    generation = new_generation()
    if not marked:
        return generation
    first, mark = marked[0]
    control.embedder(generation, first=mark)
    copy = Copy(connection, manifest, generation, len(mark.fingerprint))
    scopes: dict[Address, list[tuple[Table, list[str]]]] = defaultdict(list)
    for name in connection.collections():
        if name.startswith(tuple(map(prefix, sources))):
            for address, ids in _ids_by_scope(table := Table(connection, name)).items():
                scopes[address].append((table, ids))
    for address, places in scopes.items():
        if connection.shared and control.read()[0].task != "migrate":
            break
        found = (
            version if table.name.startswith(prefix(first)) else version._replace(vectors=None)
            for table, ids in places
            for version in _versions(table, ids)
        )
        _copy_scope(address, generation, found, copy)
    copy.flush()
    return generation


def _copy_scope(address: Address, generation: str, versions: Iterator[Version], copy: Copy) -> None:
    memories: dict[str, list[tuple[Entry, str]]] = defaultdict(list)
    token, last_seq = new_token(), 0
    for number, version in enumerate(versions):
        entry, id = version.entry, codec.version_id(token, number, version.entry)
        copy.add(address.key, [(id, version)])
        memories[entry.id].append((replace(entry, text=""), id))
        last_seq = max(last_seq, entry.seq)
    lines = {}
    for id, found in memories.items():
        found.sort(key=lambda pair: pair[0].order)
        current = found[-1][0]
        rows = (row for _, row in found)
        lines[memory_key(id)] = Line.of(rows, current, promotable=current.tier is Tier.SHORT_TERM)
    ledger = Ledger(address.key, digest(address.namespace), generation, lines, Summary.of(lines), last_seq)
    copy.finish_scope(ledger, Receipt("", 0, ()))


def _ids_by_scope(table: Table) -> dict[Address, list[str]]:
    """Format 1 has a row for each version, and one named `<version>.<n>` for each further passage."""
    ids = [row.id for row in table.scan() if "." not in row.id]
    scopes = defaultdict(list)
    for start in range(0, len(ids), STEP):
        for row in table.get(ids[start : start + STEP]):
            scopes[Address(*json.loads(row.fields["entry"])["address"])].append(row.id)
    return scopes


def _versions(table: Table, ids: list[str]) -> Iterator[Version]:
    for start in range(0, len(ids), STEP):
        for row in table.get(ids[start : start + STEP], texts=True, vectors=True):
            address, entry = _entry(row)
            further = [f"{row.id}.{number}" for number in range(1, len(entry.spans))]
            passages = {passage.id: passage.vector for passage in table.get(further, vectors=True)}
            yield Version(address, entry, codec.stacked([row.vector, *map(passages.get, further)]))


def _entry(row: Row) -> tuple[Address, Entry]:
    state = json.loads(row.fields["entry"])
    address = Address(*state.pop("address"))
    state.pop("incidental", None)
    state |= {"tier": Tier(state["tier"]), "spans": tuple(map(tuple, state["spans"]))}
    metadata, episode = row.fields.get("metadata", "{}"), row.fields.get("episode")
    return address, from_format_1(Entry(text=row.text or "", metadata=metadata, episode=episode, **state))


def from_format_1(entry: Entry) -> Entry:
    """Format 1 told a fact that an LLM had learned only by its metadata, which named the turn."""
    learned = re.fullmatch(r'\{"source":"([0-9a-f]{32})"\}', entry.metadata)
    return replace(entry, source=learned[1], by_model=True) if learned else entry


MIGRATIONS: Final[dict[int, Callable[[Connection], None]]] = {1: _from_format_1}
"""By the format that each leaves."""
