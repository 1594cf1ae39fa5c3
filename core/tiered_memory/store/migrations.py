"""Opening a store: creating it, or copying it from an earlier format to a generation of today's.

A migration can be killed at any point and run by several workers at once. It first shuts out the workers of
the earlier release. Then each worker fills a generation of its own, and the first to finish wins.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final, Protocol

from tiered_memory.entry import Address, Entry
from tiered_memory.errors import StorageError
from tiered_memory.records import Tier
from tiered_memory.store import format_1, format_2
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Version
from tiered_memory.store.connection import Connection
from tiered_memory.store.control import FORMAT, FORMAT_ROW, Control, Manifest, check_format, new_generation
from tiered_memory.store.ledger import Ledger, Summary, new_token, scope_key
from tiered_memory.store.rebuild import Copy, drop_leftovers, steps
from tiered_memory.store.table import IDS, Row, Table, place

logger = logging.getLogger(__name__)

_ATTEMPTS: Final = 5  # a step can fail because another worker has just taken it


class EarlierFormat(Protocol):
    def shut_out(self, backend: Backend) -> list[str]:
        """See that no further write is acknowledged. Returns the generations that hold memories."""

    def is_version(self, id: str) -> bool: ...

    def address(self, row: Row) -> Address: ...

    def versions(self, table: Table, address: Address, ids: Sequence[str]) -> Iterator[Version]:
        """Those that count, of the scope's rows."""


EARLIER_FORMATS: Final[dict[int, EarlierFormat]] = {1: format_1, 2: format_2}


def open_backend(connection: Connection, shards: int | None, *, create: bool) -> Backend:
    control = Control(connection)
    if (format := control.format()) is None and not format_1.is_half_replaced(connection):
        if create:
            control.create(Manifest(0, shards, new_generation()))
        if (format := control.format()) is None:
            raise StorageError(f"There is no store at {connection.name}.")
    check_format(format or 0)
    for attempt in range(_ATTEMPTS, -1, -1):
        try:
            format_1.replace_control(connection)
            if (backend := Backend(connection)).manifest.format < FORMAT:
                _migrate(backend)
            break
        except StorageError:
            if not attempt or not connection.shared:
                raise
            connection.forget_handles()
    if backend.manifest.frozen and not connection.shared:  # by a process that has died
        backend.control.follow(backend.manifest, frozen=0)
    if backend.manifest.leftovers:
        drop_leftovers(backend)
    return backend


def _migrate(backend: Backend) -> None:
    control, manifest, copy = backend.control, backend.manifest, Copy(backend)
    logger.info("Migrating %s from format %d.", backend.connection.name, manifest.format)
    control.table.update({FORMAT_ROW: {"format": FORMAT}})
    earlier = EARLIER_FORMATS[manifest.format]
    sources = [source for source in earlier.shut_out(backend) if control.embedder(source)]
    scopes: dict[Address, list[Iterable[Version]]] = defaultdict(list)
    for source in sources:
        # There is a second only if a worker of format 1 started a store while the control had no name.
        control.embedder(copy.generation, first=control.embedder(source))
        for table in backend.tables(source):
            for address, ids in _ids_by_scope(table, earlier).items():
                found = earlier.versions(table, address, ids)
                unembedded = (Version(entry, None) for entry, _ in found)
                scopes[address].append(found if source == sources[0] else unembedded)
    for address, places in scopes.items():
        if backend.control.latest().number != manifest.number:
            break
        _copy_scope(address, (version for found in places for version in found), copy)
    copy.flush()
    done = {"format": FORMAT, "unfinished": (), "inherited": bool(sources), "leftovers": True}
    if control.follow(manifest, generation=copy.generation, **done).format < FORMAT:
        raise StorageError(f"The migration of {backend.connection.name} was undone. Stop its older workers.")
    drop_leftovers(backend)


def _ids_by_scope(table: Table, earlier: EarlierFormat) -> dict[Address, list[str]]:
    # Earlier rows have no place by which to scan them. They are given one, if they take several answers.
    if not (answer := table.find(None, IDS)).is_whole:
        while unplaced := table.find({"placed": {"$ne": True}}, IDS).rows:
            table.update({row.id: {"placed": True, **place(row.id)} for row in unplaced})
    rows = answer.rows if answer.is_whole else table.scan({"placed": True})
    scopes = defaultdict(list)
    for batch in steps([row.id for row in rows if earlier.is_version(row.id)]):
        for row in table.get(batch):
            scopes[earlier.address(row)].append(row.id)
    return scopes


def _copy_scope(address: Address, versions: Iterable[Version], copy: Copy) -> None:
    key, token, rows, current = scope_key(address), new_token(), [], dict[str, Entry]()
    for number, version in enumerate(versions):
        rows.append(copy.add(key, f"{token}-{number}", version))
        entry = replace(version.entry, text="", metadata="")
        current[entry.id] = max(entry, current.get(entry.id, entry), key=lambda one: one.order)
    if rows:
        entries = list(current.values())
        summary = Summary().after(address, (), entries, (), lambda one: one.tier is Tier.SHORT_TERM)
        copy.finish_scope(Ledger(key, copy.generation, 1, rows=dict.fromkeys(rows), summary=summary))
