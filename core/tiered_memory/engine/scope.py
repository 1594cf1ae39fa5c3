"""One scope in this process: its stored memories, each object's working memories, and the unsaved uses."""

import logging
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tiered_memory.engine.commit import Commit
from tiered_memory.engine.contents import Contents
from tiered_memory.engine.snapshot import Use
from tiered_memory.entry import Address, Entry, Versions
from tiered_memory.models.embedder import Embedder
from tiered_memory.store import codec
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Version
from tiered_memory.store.log import CommitRecord, Ledger, memory_key
from tiered_memory.threads import pacer

logger = logging.getLogger(__name__)

_UNUSED: Final = Use(0, 0)
_PATIENCE: Final = 5.0  # seconds to wait for another thread's first load, before doing the same work
_OVERDUE: Final = 16  # times the length at which consolidation would have shortened a log


class Scratch(NamedTuple):
    """One object's working memories, by id, oldest first. They are void once `cleared` is not the scope's."""

    memories: Mapping[str, Versions] = {}
    cleared: Hashable = None
    embedder: Embedder | None = None


class Uses(NamedTuple):
    by_id: Mapping[str, Use] = {}
    saves: int = 0  # so that two commits cannot both save the same ones


class Scope:
    """All that it hands out is immutable, and it changes by replacing that.

    `_writing` is held around a commit, requests and all, and never by a reader. `_lock` comes after it, and
    is held only while something is replaced. Neither is held while a model runs.
    """

    def __init__(self, backend: Backend, address: Address) -> None:
        self.address, self._backend = address, backend
        self.scratch: dict[Hashable, Scratch] = {}  # by owner
        self.uses = Uses()
        self.is_untidy = False  # a write failed, and may have left rows that nothing names
        self._ledger: Ledger | None = None  # the latest that we know of, which may be ahead of the contents
        self._contents: Contents | None = None
        self._doubts = 0
        self._writing, self._lock, self._loading = threading.Lock(), threading.Lock(), threading.Lock()

    @property
    def nbytes(self) -> int:
        return contents.nbytes if (contents := self._contents) else 0

    @property
    def last_seq(self) -> int:
        return ledger.last_seq if (ledger := self._ledger) else 0

    @property
    def has_unsaved_work(self) -> bool:
        contents, ledger = self._contents, self._ledger
        is_long = ledger is not None and self._backend.is_long(ledger)
        return bool(self.uses.by_id or (contents and contents.unsaved) or self.is_untidy or is_long)

    # Reading

    def contents(self, *, fresh: bool = True) -> Contents:
        """With `fresh`, they hold every write that had returned before the call."""
        if contents := self._contents:
            return self._refreshed() if fresh else contents
        is_first = self._loading.acquire(timeout=_PATIENCE)
        try:
            return self._refreshed()
        finally:
            if is_first:
                self._loading.release()

    def scratch_of(self, owner: Hashable, held: Scratch, contents: Contents, cleared: Hashable) -> Scratch:
        """What is left of `held`, which was read before the contents, so that a promoted memory is in one."""
        if held.cleared != cleared:
            held = self.scratch.get(owner, held)
        if held.cleared != cleared:
            return Scratch()
        if any(memory_key(id) in contents.memories for id in held.memories):
            left = {id: v for id, v in held.memories.items() if memory_key(id) not in contents.memories}
            return held._replace(memories=left)
        return held

    def replace_scratch(self, owner: Hashable, old: Scratch | None, new: Scratch) -> None:
        with self._lock:
            if self.scratch.get(owner) is old:
                self.scratch[owner] = new

    def searchable(
        self, contents: Contents, complete: Callable[[list[Entry]], list[Entry]], *, notices: bool
    ) -> Contents:
        """Index the contents under no lock, and keep the index for later snapshots."""
        if contents.is_searchable(notices=notices):
            return contents
        if (
            (current := self._contents)
            and current.ledger is contents.ledger
            and current.is_searchable(notices=notices)
        ):
            return current
        indexed = contents.searchable(complete, notices=notices)
        with self._lock:
            current = self._contents
            if current and current.index is contents.index and _is_no_later(contents.ledger, current.ledger):
                self._contents = indexed.caught_up_with(current, self.address)
        return indexed

    def count_uses(self, ids: Sequence[str], now: int) -> dict[str, Use]:
        with self._lock:
            uses = {id: Use(self.uses.by_id.get(id, _UNUSED).recalls + 1, now) for id in ids}
            self.uses = self.uses._replace(by_id={**self.uses.by_id, **uses})
        return uses

    def evict(self) -> None:
        self._contents = None
        self._doubt()

    # Writing

    def commit(
        self, commit: Commit, owner: Hashable, saves: int, advance: Callable[[float], object] | None
    ) -> bool:
        """False if something that it was planned on has changed. `saves` is from the snapshot's uses."""
        snapshot, backend = commit.snapshot, self._backend
        planned_on, (record, versions) = snapshot.contents.ledger, commit.record()
        if commit.clears and backend.connection.shared and backend.control.embedder(planned_on.generation):
            record = record._replace(clears=True, fences=True)
        with self._writing:
            ledger = self._ledger or self._read()
            if not self._still_holds(commit, owner, saves, ledger, record):
                return False
            if record.puts or record.tallies or record.clears:
                counted, ledger = self._append(commit, ledger, record, versions, advance)
                if not counted:
                    return False
                commit.settle(ledger)
            if commit.clears:
                backend.clear_here(ledger)
            self._keep(commit, owner, backend.cleared(ledger) if commit.clears else snapshot.cleared)
        kept = {row for line in record.puts.values() if line for row in line.rows}
        dropped = [row for key in record.puts for row in planned_on.rows_of(key) if row not in kept]
        if dropped and not backend.discard(ledger, codec.with_passages(dropped)):
            self.is_untidy = True
        return True

    @property
    def is_overdue(self) -> bool:
        """Whether the log has grown so long that a writer should not leave it to consolidation."""
        return (ledger := self._ledger) is not None and self._backend.is_long(ledger, _OVERDUE)

    def tidy(self, *, thoroughly: bool = False) -> None:
        """Shorten the log if it is long, and delete any rows that failed writes have left."""
        with self._writing:
            ledger = self._ledger or self._read()
            if thoroughly or self.is_untidy or self._backend.is_long(ledger):
                try:
                    self._learn(self._backend.tidy(self.address, self._read()))
                except BaseException:
                    self._doubt()
                    raise
                self.is_untidy = False

    def _still_holds(
        self, commit: Commit, owner: Hashable, saves: int, ledger: Ledger, record: CommitRecord
    ) -> bool:
        snapshot, held = commit.snapshot, self.scratch.get(owner, Scratch())
        working = held.memories if held.cleared == snapshot.cleared else {}
        ids = [*commit.changed, *commit.guarded]
        lines = snapshot.contents.memories
        return (
            ledger.agrees_with(snapshot.contents.ledger, map(memory_key, ids))
            and self._backend.cleared(ledger) == snapshot.cleared
            and all(
                working.get(id) == snapshot.scratch.get(id) or memory_key(id) in lines
                for id in ids
                if working or snapshot.scratch
            )
            and not (working and commit.embedder and commit.embedder is not held.embedder)
            and (saves == self.uses.saves or not commit.saved_uses)
        )

    def _append(
        self,
        commit: Commit,
        before: Ledger,
        record: CommitRecord,
        versions: Mapping[str, Entry],
        advance: Callable[[float], object] | None,
    ) -> tuple[bool, Ledger]:
        snapshot = commit.snapshot
        try:
            counted, ledger = self._backend.commit(
                self.address, snapshot.contents.ledger, before, record, versions, snapshot.cleared, advance
            )
            self._learn(ledger)
        except BaseException:
            self.is_untidy = True
            self._doubt()
            raise
        # If other workers have written too, their rows are left for the next reader to fetch.
        contents = self._contents
        if (
            counted
            and contents
            and (contents.ledger.generation, contents.ledger.page) == (ledger.generation, before.page)
        ):
            ours = {
                row: Version(self.address, replace(entry, vectors=None), entry.vectors)
                for row, entry in pacer.paced(versions.items())
            }
            self._advance(ledger, ours)
        return counted, ledger

    def _keep(self, commit: Commit, owner: Hashable, cleared: Hashable) -> None:
        """Make the commit's changes to what lives only in RAM."""
        snapshot = commit.snapshot
        with self._lock:
            held = self.scratch.pop(owner, Scratch())
            memories = commit.scratch
            if held.memories is not snapshot.scratch and held.cleared == snapshot.cleared:
                stored = snapshot.contents.memories
                others = (
                    id for id in held.memories if id not in commit.changed and memory_key(id) not in stored
                )
                memories = {id: held.memories[id] for id in others}
                memories |= {id: versions for id, versions in commit.scratch.items() if id in commit.changed}
            if memories:
                self.scratch[owner] = Scratch(memories, cleared, commit.embedder or held.embedder)
            if used := [id for id in commit.changed if id in self.uses.by_id]:
                by_id = dict(self.uses.by_id)
                for id in used:
                    use, saved = by_id.pop(id), snapshot.uses.get(id, _UNUSED)
                    if commit.changed[id] and use.recalls > saved.recalls:  # recalled again while we wrote
                        by_id[id] = Use(use.recalls - saved.recalls, use.at)
                self.uses = Uses(by_id, self.uses.saves + 1)

    # Keeping up with the log

    def _read(self) -> Ledger:
        """A database that is ours alone has no news, unless a write failed or the store has moved."""
        backend, doubts, known = self._backend, self._doubts, self._ledger
        if known and not backend.connection.shared and known.generation == backend.manifest.generation:
            return known
        return self._learn(backend.read(self.address, known), doubts)

    def _learn(self, ledger: Ledger, doubts: int | None = None) -> Ledger:
        with self._lock:
            known = self._ledger
            if known and ledger.version < known.version and known.generation == ledger.generation:
                return known
            if doubts in (None, self._doubts) and ledger.generation == self._backend.manifest.generation:
                self._ledger = ledger
            return ledger

    def _doubt(self) -> None:
        with self._lock:
            self._ledger, self._doubts = None, self._doubts + 1

    def _refreshed(self) -> Contents:
        """What has been fetched is kept between tries, so this ends however fast others delete."""
        ledger, fetched = self._read(), dict[str, Version]()
        lost: set[str] = set()
        while not (contents := self._advance(ledger, fetched, lost)):
            wanted = [row for row in self._basis(ledger).lacks(ledger) if row not in fetched]
            found = self._backend.load(ledger, wanted)
            fetched |= found
            if len(found) < len(wanted):
                before, ledger = ledger, self._read()
                if ledger.generation != before.generation:
                    fetched = {}
                elif missing := {r for line in ledger.lines.values() for r in line.rows} & (
                    set(wanted) - set(found)
                ):
                    logger.warning(
                        "%d versions of memories have been deleted by something else.", len(missing)
                    )
                    lost |= missing
        return contents

    def _basis(self, ledger: Ledger) -> Contents:
        contents = self._contents
        return (
            contents
            if contents and contents.ledger.generation == ledger.generation
            else Contents.empty(ledger)
        )

    def _advance(
        self, ledger: Ledger, fetched: Mapping[str, Version], lost: set[str] | None = None
    ) -> Contents | None:
        """Contents as of the ledger or later. None if more rows must be fetched first."""
        if (contents := self._contents) and _is_no_later(ledger, contents.ledger):
            return contents
        with self._lock:
            contents = self._basis(ledger)
            if not _is_no_later(ledger, contents.ledger):
                if not all(row in fetched or row in (lost or ()) for row in contents.lacks(ledger)):
                    return None
                contents = contents.updated(ledger, fetched)
                if ledger.generation == self._backend.manifest.generation:
                    self._contents = contents
            return contents


def _is_no_later(one: Ledger, other: Ledger) -> bool:
    return one is other or (one.generation == other.generation and one.version <= other.version)
