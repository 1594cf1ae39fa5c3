"""One scope in this process: its stored memories, each object's working memories, and the unsaved uses."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Final, NamedTuple

from tiered_memory.engine.commit import Commit
from tiered_memory.engine.contents import Contents
from tiered_memory.engine.snapshot import Use
from tiered_memory.entry import Address, Entry, Versions
from tiered_memory.models.embedder import Embedder
from tiered_memory.store.backend import Backend, Upload
from tiered_memory.store.codec import Version
from tiered_memory.store.ledger import Ledger, scope_key
from tiered_memory.threads import uncollected

logger = logging.getLogger(__name__)

_UNUSED: Final = Use(0, 0)
_PATIENCE: Final = 5.0  # seconds to wait for another thread's first load, before doing the same work
_RECENT: Final = 300.0  # seconds for which contents are worth planning on without asking for news


class Scratch(NamedTuple):
    """One object's working memories, by id, oldest first. They are void once `cleared` is not the scope's."""

    memories: Mapping[str, Versions] = {}
    cleared: Hashable = None
    embedder: Embedder | None = None


class Scope:
    """All that it hands out is immutable, and it changes by replacing that.

    `writing` is held around a commit, requests and all, and never by a reader. `_lock` comes after it, and
    is held only while something is replaced.
    """

    def __init__(self, backend: Backend, address: Address) -> None:
        self.address, self._key, self._backend = address, scope_key(address), backend
        self.scratch: dict[Hashable, Scratch] = {}  # by owner
        self.uses: Mapping[str, Use] = {}
        self.revision = 0  # rises with every write of this process
        self.is_untidy = False  # a write failed, and may have left rows that nothing names
        self.writing = threading.RLock()
        self._contents: Contents | None = None
        self._read_at = 0.0
        self._lock, self._loading = threading.Lock(), threading.Lock()

    @property
    def nbytes(self) -> int:
        return contents.nbytes if (contents := self._contents) else 0

    @property
    def has_unsaved_work(self) -> bool:
        contents = self._contents
        return bool(self.uses or (contents and contents.unsaved) or self.is_untidy or self.has_long_log())

    def has_long_log(self, times: int = 1) -> bool:
        return (contents := self._contents) is not None and self._backend.is_long(contents.ledger, times)

    # Reading

    def contents(self, *, fresh: bool = True) -> Contents:
        """With `fresh`, they hold every write that had returned before the call."""
        if contents := self._contents:
            return self._refreshed() if fresh or time.monotonic() - self._read_at > _RECENT else contents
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
        unstored = {id: versions for id, versions in held.memories.items() if id not in contents.memories}
        return held._replace(memories=unstored)

    def replace_scratch(self, owner: Hashable, old: Scratch, new: Scratch) -> None:
        with self._lock:
            if self.scratch.get(owner) is old:
                self.scratch[owner] = new

    def searchable(self, contents: Contents, complete: Callable[[list[Entry]], list[Entry]]) -> Contents:
        """Index the contents under no lock, and keep the index for later snapshots."""
        for ready in contents, self._contents:
            if ready and ready.ledger is contents.ledger and not ready.unindexed:
                return ready
        indexed = contents.searchable(complete)
        with self._lock:
            current = self._contents
            if current and current.index is contents.index and current.ledger.follows(contents.ledger):
                self._contents = indexed.caught_up_with(current)
        return indexed

    def count_uses(self, ids: Sequence[str], now: int) -> dict[str, Use]:
        with self._lock:
            uses = {id: Use(self.uses.get(id, _UNUSED).recalls + 1, now) for id in ids}
            self.uses = {**self.uses, **uses}
        return uses

    def evict(self) -> None:
        with self._lock:
            self._contents = None

    def _refreshed(self) -> Contents:
        """What has been fetched is kept between tries, so this ends however fast others delete."""
        backend, revision, held = self._backend, self.revision, self._contents
        self._read_at = time.monotonic()
        if held and not backend.connection.shared and held.ledger.generation == backend.manifest.generation:
            return held
        contents = held or Contents(Ledger(self._key, ""))
        ledger, fetched, missing = contents.ledger, dict[str, Version](), set[str]()
        while True:
            ledger = (news := backend.read(self._key, ledger)).ledger
            if ledger.generation != contents.ledger.generation:
                contents, fetched, missing = Contents(Ledger(self._key, ledger.generation)), {}, set()
            wanted = [row for row in contents.lacks(ledger) if row not in fetched and row not in missing]
            if not wanted:
                break
            fetched |= backend.load(news, wanted)
            if not (absent := {row for row in wanted if row not in fetched}):
                break
            missing |= absent
        if lost := sum(row in ledger.rows for row in missing):
            logger.warning("%d versions of memories have been deleted by something else.", lost)
        with uncollected():
            contents = contents.updated(ledger, fetched)
        with self._lock:
            if self._contents is held and self.revision == revision:
                self._contents = contents
        return contents

    # Writing

    def commit(self, commit: Commit, owner: Hashable, upload: Upload) -> bool:
        """False if any other commit has got in since its snapshot."""
        snapshot, backend = commit.snapshot, self._backend
        ledger, (change, entries) = snapshot.contents.ledger, commit.change()
        is_news = commit.clears and backend.connection.shared and backend.control.embedder(ledger.generation)
        with self.writing:
            if (self.revision, backend.cleared(ledger)) != (snapshot.revision, snapshot.cleared):
                return False
            if commit.is_stored or is_news:
                if not (won := self._write(lambda: backend.commit(ledger, change, entries, upload))):
                    return False
                ledger = won
            if commit.clears:
                backend.clear_here(ledger)
            self._keep(commit, owner, backend.cleared(ledger) if commit.clears else snapshot.cleared)
        if not backend.discard(ledger, [id for id in {*change.drops, *upload.sent} if id not in ledger.rows]):
            self.is_untidy = True
        return True

    def ask_for_time(self, seconds: float) -> None:
        with self.writing:
            self._backend.ask_for_time(self.contents(fresh=False).ledger, seconds)

    def tidy(self) -> None:
        """Shorten the log, and delete any rows that failed writes have left."""
        with self.writing:
            self._write(lambda: (self._backend.tidy(self.contents(fresh=False).ledger), {}))
            self.is_untidy = False

    def _write(self, write: Callable[[], tuple[Ledger, Mapping[str, Version]] | None]) -> Ledger | None:
        """Bring the contents up to what it leaves, unless that takes a request."""
        try:
            if not (written := write()):
                return None
        except BaseException:
            with self._lock:
                self.is_untidy, self.revision = True, self.revision + 1
                if not self._backend.connection.shared:  # where nothing else would tell us its outcome
                    self._contents = None
            raise
        ledger, versions = written
        with self._lock:
            contents, self.revision = self._contents, self.revision + 1
            if contents and ledger.follows(contents.ledger) and versions.keys() >= {*contents.lacks(ledger)}:
                self._contents = contents.updated(ledger, versions)
        return ledger

    def _keep(self, commit: Commit, owner: Hashable, cleared: Hashable) -> None:
        """Make the commit's changes to what lives only in RAM."""
        with self._lock:
            if commit.scratch:
                self.scratch[owner] = Scratch(commit.scratch, cleared, commit.embedder)
            else:
                self.scratch.pop(owner, None)
            uses = dict(self.uses)
            for id in uses.keys() & commit.changed.keys():
                use, saved = uses.pop(id), commit.snapshot.uses.get(id, _UNUSED)
                if commit.changed[id] and use.recalls > saved.recalls:  # recalled again while we wrote
                    uses[id] = Use(use.recalls - saved.recalls, use.at)
            self.uses, self.revision = uses, self.revision + 1
