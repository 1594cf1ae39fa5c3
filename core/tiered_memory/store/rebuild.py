"""Copying a store to a new generation of collections, which is how it is compacted and re-embedded.

The old generation is in force until one write to the manifest replaces it, so a crash loses nothing.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from tqdm import tqdm

from tiered_memory.entry import Entry
from tiered_memory.errors import StorageError
from tiered_memory.store import codec
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import LogId, Receipt, Version
from tiered_memory.store.connection import Connection
from tiered_memory.store.control import CONTROL, EmbedderMark, Manifest, Task, new_generation, prefix
from tiered_memory.store.log import Ledger, Notice
from tiered_memory.store.table import Row, Table

STEP: Final = 250  # versions between two writes: the most work that an interruption wastes
# Of any format, and no collection of the user's.
_OURS: Final = re.compile(
    rf"{CONTROL}\.(([0-9a-f]{{8}}|[0-9a-f]{{14}})\.[0-9a-f]+|(old|new)-control[0-9a-f.]*)"
)


class Copy:
    """A generation that is being filled. Nobody else knows of it yet."""

    def __init__(self, connection: Connection, manifest: Manifest, generation: str, dimensions: int) -> None:
        self._connection, self._manifest, self._generation = connection, manifest, generation
        self._dimensions, self._vector = dimensions, codec.placeholder(dimensions)
        self._pending: dict[str, list[Row]] = defaultdict(list)

    def add(self, scope_key: str, versions: Iterable[tuple[str, Version]]) -> None:
        for id, version in versions:
            self._queue(scope_key, codec.version_rows(id, version.address, version.whole, self._dimensions))

    def finish_scope(self, ledger: Ledger, receipt: Receipt) -> None:
        """Its log starts with a checkpoint, to which the first page's receipt sends readers."""
        rows = codec.checkpoint_rows(replace(ledger, page=1), self._vector)
        self._queue(ledger.scope_key, [*rows, codec.receipt_row(ledger.scope_key, 0, receipt, self._vector)])

    def lay_out(self) -> None:
        """Create every shard now. A server pads a new one's files with its RAM, erased text and all."""
        for shard in range(self._manifest.shards or 0):
            self._queue(f"{shard:x}", [codec.notice_row(Notice("thaw"), codec.EVERY_NAMESPACE, self._vector)])

    def flush(self) -> None:
        for name in list(self._pending):
            self._write(name)

    def _queue(self, scope_key: str, rows: Iterable[Row]) -> None:
        name = self._manifest.collection(self._generation, scope_key)
        self._pending[name] += rows
        if len(self._pending[name]) >= STEP or len(self._pending) > STEP:
            self._write(name)

    def _write(self, name: str) -> None:
        table = Table(self._connection, name)
        table.create()
        if not table.add(self._pending.pop(name)):
            raise _overtaken()


def rebuild(
    backend: Backend,
    task: Task,
    mark: EmbedderMark | None,
    convert: Callable[[list[Entry]], list[Entry]] | None,
    reusable: Sequence[str],
    progress: "tqdm[Any]",
) -> int:
    """Returns the number of versions. `convert` gives them new vectors, unless a `reusable` generation has.

    Without a `mark`, the store keeps its embedder.
    """
    control, connection = backend.control, backend.connection
    with backend.pausing_writers(task):
        old = backend.latest_manifest()
        generation = new_generation()
        try:
            begun = backend.adopt(control.follow(old, task=task, unfinished=(*reusable, generation)))
            if generation not in begun.unfinished:
                raise _overtaken()
            if connection.shared:
                backend.announce(Notice("freeze", begun.number))
            mark = control.embedder(generation, first=mark or control.embedder(old.generation))
            copy = Copy(connection, begun, generation, len(mark.fingerprint) if mark else 1)
            ledgers = list(_ledgers(backend, old.generation))
            progress.reset(total := sum(len(line.rows) for one in ledgers for line in one.lines.values()))
            try:
                for ledger in ledgers:
                    _copy_scope(backend, ledger, copy, convert, reusable, progress)
            finally:
                with suppress(StorageError):  # for the next attempt to reuse. An error shows again below
                    copy.flush()
            if connection.shared and task == "compact" and mark:
                copy.lay_out()
            copy.flush()
            for table in backend.tables(generation):
                connection.wipe_spare_room(table.name)
            changes = {"generation": generation, "task": None, "unfinished": (), "leftovers": True}
            if backend.adopt(control.follow(begun, **changes)).generation != generation:
                raise _overtaken()
        except BaseException:
            with suppress(StorageError):  # the first error is the one to report
                latest = backend.adopt(control.read()[0])
                if latest.task and latest.unfinished[-1:] == (generation,):
                    backend.adopt(control.follow(latest, task=None))
            raise
    drop_leftovers(backend)
    return total


def drop_leftovers(backend: Backend) -> None:
    """The manifest names a generation before its collections exist, so they are listed before it is read."""
    connection, control = backend.connection, backend.control
    names = [name for name in connection.collections() if _OURS.fullmatch(name)]
    manifest = control.read()[0]
    kept = tuple(map(prefix, (manifest.generation, *manifest.unfinished)))
    connection.drop([name for name in names if not name.startswith(kept)])
    backend.row_cache.keep_only(manifest.generation)
    is_done = manifest.leftovers and not manifest.task
    backend.adopt(control.follow(manifest, leftovers=False) if is_done else manifest)


def _ledgers(backend: Backend, generation: str) -> Iterator[Ledger]:
    for table in backend.tables(generation):
        logs = ((row.id, LogId.of(row.id)) for row in table.scan())
        named = {log.scope_key: id for id, log in logs if log and log.kind in ("commit", "checkpoint")}
        for key, id in named.items():
            # A worker that is tidying may have deleted the row, but it leaves a checkpoint.
            rows = table.get([id]) or table.scan(codec.checkpoints_of(key), fields=True)
            if (
                not rows
                or (one := backend.read_by_key(key, rows[0].fields["namespace"])).generation != generation
            ):
                raise _overtaken()
            yield one


def _copy_scope(
    backend: Backend,
    ledger: Ledger,
    copy: Copy,
    convert: Callable[[list[Entry]], list[Entry]] | None,
    reusable: Sequence[str],
    progress: "tqdm[Any]",
) -> None:
    ids = [row for line in ledger.lines.values() for row in line.rows]
    for start in range(0, len(ids), STEP):
        step, done = ids[start : start + STEP], dict[str, Version]()
        for generation in reusable:
            found = backend.fetch(replace(ledger, generation=generation), step)
            done |= {id: version for id, version in found.items() if version.vectors is not None}
        fetched = backend.fetch(ledger, [id for id in step if id not in done])
        if convert:
            converted = zip(fetched.items(), convert([v.entry for v in fetched.values()]), strict=True)
            fetched = {id: Version(v.address, entry, entry.vectors) for (id, v), entry in converted}
        copy.add(ledger.scope_key, (done | fetched).items())
        progress.update(len(step))
    # Other workers may hold scratch that a clear has voided, or be waiting to learn if a commit counted.
    if ledger.lines or ledger.cleared or (backend.connection.shared and ledger.counted):
        first = max(ledger.checkpoint, ledger.page - 1)
        tokens = [token for page, tokens in ledger.counted.items() if page >= first for token in tokens]
        copy.finish_scope(ledger, Receipt(ledger.generation, first, tokens))


def _overtaken() -> StorageError:
    return StorageError("Another process began to compact or re-embed the store, so this call gave way.")
