"""Copying a store to a new generation of collections, which is how it is compacted and re-embedded.

The old generation stays in use meanwhile, so the copy is brought up to date in passes. Only for the last is
the store frozen, and then one write to the manifest switches. A crash loses nothing, and holds nobody up.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final

from tqdm import tqdm

from tiered_memory.entry import Entry, Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store import codec, log
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Version
from tiered_memory.store.control import CONTROL, EmbedderMark, Manifest, new_generation, prefix
from tiered_memory.store.ledger import Ledger
from tiered_memory.store.table import EVERYTHING, Row, Table

_STEP: Final = 250  # versions between two writes: the most work that an interruption wastes
_FREEZES: Final = 5  # attempts
_SHORTEST_FREEZE: Final = 2.0  # seconds
# Of any format, and no collection of the user's.
_OURS: Final = re.compile(
    rf"{CONTROL}\.(([0-9a-f]{{8}}|[0-9a-f]{{14}})\.[0-9a-f]+|(old|new)-control[0-9a-f.]*)"
)


class Copy:
    """A generation that is being filled. Nobody else reads it yet."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.generation = backend, new_generation()
        self._pending: dict[str, list[Row]] = defaultdict(list)

    def add(self, key: str, name: str, version: Version) -> str:
        """Returns the id of its row."""
        return self._queue(key, codec.version_rows(name, key, version, self._filler))[0]

    def finish_scope(self, ledger: Ledger) -> list[str]:
        """Its log starts with a checkpoint. Returns the ids of that."""
        return self._queue(ledger.key, codec.checkpoint_rows(ledger, self._filler))

    def flush(self) -> None:
        for name in list(self._pending):
            self._write(name)

    @property
    def _filler(self) -> Vectors:
        return self._backend.placeholder(self.generation)

    def _queue(self, key: str, rows: list[Row]) -> list[str]:
        name = self._backend.manifest.collection(self.generation, key)
        self._pending[name] += rows
        if len(self._pending[name]) >= _STEP or len(self._pending) > _STEP:
            self._write(name)
        return [row.id for row in rows]

    def _write(self, name: str) -> None:
        (table := Table(self._backend.connection, name)).create()
        if not table.add(self._pending.pop(name)):
            raise OvertakenError


class OvertakenError(StorageError):
    def __init__(self) -> None:
        super().__init__("Another process began to compact or re-embed the store, so this call gave way.")


@dataclass
class _Copied:
    """How far one scope has been copied."""

    ledger: Ledger
    rows: dict[str, str] = field(default_factory=dict)  # their new ids, by their old
    checkpoint: list[str] = field(default_factory=list)


class Rebuild:
    """With a `mark`, `convert` gives entries new vectors, unless a `reusable` generation has."""

    def __init__(
        self,
        backend: Backend,
        progress: "tqdm[Any]",
        mark: EmbedderMark | None = None,
        convert: Callable[[list[Entry]], list[Entry]] | None = None,
        reusable: Sequence[str] = (),
    ) -> None:
        self._backend, self._progress, self._copy = backend, progress, Copy(backend)
        self._mark, self._convert, self._reusable = mark, convert, reusable
        self._scopes: dict[str, _Copied] = {}

    def run(self) -> int:
        """Returns the number of versions."""
        backend, control, generation = self._backend, self._backend.control, self._copy.generation
        before = control.thawed()
        # Only those that are still listed: one that has been dropped must never seem whole to its maker.
        kept = [one for one in before.unfinished if one in self._reusable]
        control.follow(before, unfinished=(*kept, generation))
        self._source = self._manifest().generation
        try:
            drop_leftovers(backend)  # which makes room
            self._catch_up()
            if not any(self._switch(_SHORTEST_FREEZE * 2**attempt) for attempt in range(_FREEZES)):
                raise StorageError("The store kept changing faster than it could be copied. Try again.")
        except BaseException:
            with suppress(StorageError):  # the first error is the one to report
                self._copy.flush()  # for the next attempt to reuse
                drop_leftovers(backend)
            raise
        drop_leftovers(backend)
        return sum(len(scope.rows) for scope in self._scopes.values())

    def _switch(self, seconds: float) -> bool:
        """False if a worker ended the freeze first."""
        backend, control, started = self._backend, self._backend.control, time.monotonic()
        self._catch_up()
        seconds += 3 * (time.monotonic() - started)
        generation = self._copy.generation
        frozen = control.follow(before := self._manifest(), frozen=seconds)
        if frozen != replace(before, number=before.number + 1, frozen=seconds):
            return False
        # Whoever commits from here on meets the freeze, and waits to learn whether that commit was copied.
        try:
            backend.give_notice()
            self._catch_up()
        except BaseException:
            with suppress(StorageError):
                control.follow(frozen, frozen=0)
            raise
        done = {"unfinished": (), "inherited": frozen.inherited and not self._mark, "leftovers": True}
        return control.follow(frozen, generation=generation, frozen=0, **done).generation == generation

    def _manifest(self) -> Manifest:
        if self._copy.generation not in (manifest := self._backend.control.thawed()).unfinished:
            raise OvertakenError
        return manifest

    def _catch_up(self) -> None:
        backend, changed = self._backend, []
        for table in backend.tables(self._source):
            for key, id in log.last_rows(table).items():
                scope = self._scopes.setdefault(key, _Copied(Ledger(key, self._source)))
                if (codec.number_of(id) or 0) > scope.ledger.number:
                    scope.ledger = log.read(table, scope.ledger).ledger
                    changed.append(scope)
        # Only now, since a store that was empty has no embedder until its first write.
        mark = self._mark or backend.control.embedder(self._source)
        backend.control.embedder(self._copy.generation, first=mark)
        self._progress.total = sum(len(scope.ledger.rows) for scope in self._scopes.values())
        stale = [(scope.ledger, self._copy_scope(scope)) for scope in changed]
        self._copy.flush()
        for ledger, ids in stale:
            backend.table(replace(ledger, generation=self._copy.generation)).delete(ids)

    def _copy_scope(self, scope: _Copied) -> list[str]:
        """Returns the rows that earlier passes copied, and that no longer count."""
        ledger, rows = scope.ledger, scope.rows
        stale = codec.with_further_rows([rows.pop(id) for id in list(rows) if id not in ledger.rows])
        for step in steps([id for id in ledger.rows if id not in rows]):
            # One that has just been deleted is missing, and the next pass finds the commit that dropped it.
            for id, version in self._versions(ledger, step).items():
                rows[id] = self._copy.add(ledger.key, id.rpartition("-")[0], version)
            self._progress.update(len(step))
        copied = replace(ledger, rows={rows[id]: counts for id, counts in ledger.rows.items() if id in rows})
        earlier, scope.checkpoint = scope.checkpoint, self._copy.finish_scope(copied)
        return stale + earlier

    def _versions(self, ledger: Ledger, ids: Sequence[str]) -> dict[str, Version]:
        def fetch(generation: str, ids: Sequence[str]) -> dict[str, Version]:
            table = self._backend.table(replace(ledger, generation=generation))
            return codec.versions(ids, table.get(codec.with_further_rows(ids), EVERYTHING))

        begun = (pair for generation in self._reusable for pair in fetch(generation, ids).items())
        done = {id: version for id, version in begun if version.vectors is not None}
        found = fetch(ledger.generation, [id for id in ids if id not in done])
        if self._convert:
            converted = self._convert([version.entry for version in found.values()])
            found = {id: Version(entry, entry.vectors) for id, entry in zip(found, converted, strict=True)}
        return done | found


def steps(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _STEP] for start in range(0, len(ids), _STEP))


def drop_leftovers(backend: Backend) -> None:
    """The manifest names a generation before its collections exist, so they are listed before it is read."""
    connection, control = backend.connection, backend.control
    names = [name for name in connection.collections() if _OURS.fullmatch(name)]
    manifest = control.read()
    kept = tuple(map(prefix, (manifest.generation, *manifest.unfinished)))
    connection.drop([name for name in names if not name.startswith(kept)])
    backend.row_cache.keep_only(manifest.generation)
    if manifest.leftovers and not manifest.frozen:
        control.follow(manifest, leftovers=False)
