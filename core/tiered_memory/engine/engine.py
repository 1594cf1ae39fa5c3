"""One object's hold on a store. Every read is a `snapshot`, and every write is a `commit`."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import partial
from itertools import count
from typing import Any, Final

from tiered_memory.engine import operations as ops
from tiered_memory.engine.chats import LearningQueue, Transcripts
from tiered_memory.engine.commit import Commit
from tiered_memory.engine.contents import Contents
from tiered_memory.engine.scope import Scope, Scratch
from tiered_memory.engine.snapshot import Snapshot, Use
from tiered_memory.engine.stores import open_stores
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Address, Entry, to_micros, utc_offset
from tiered_memory.errors import EmbedderMismatchError, InvalidInputError, StorageError
from tiered_memory.events import Event, EventKind
from tiered_memory.filters import Filter
from tiered_memory.models.embedder import Embedder
from tiered_memory.models.reranker import Reranker
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.notes import BeforeWrite
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.store.control import EmbedderMark
from tiered_memory.store.location import Location
from tiered_memory.threads import pacer

logger = logging.getLogger(__name__)

_ATTEMPTS: Final = 500  # each one that fails means that another write to the same memory has succeeded
_EXACT_CLEARS: Final = 8  # attempts, after which a clear spares what is written meanwhile, so that it ends


@dataclass
class Options:
    location: Location
    create: bool
    namespace: str | None
    default_tier: Tier
    settings: Settings
    embedder: Embedder
    reranker: Reranker | None
    count_tokens: TokenCounter
    clock: Callable[[], datetime]
    on_event: Callable[[Event], object] | None
    before_write: BeforeWrite | None
    timezone: tzinfo | None


class Engine:
    def __init__(self, options: Options) -> None:
        self.options, self.settings = options, options.settings
        self.store = open_stores.acquire(options.location, options.settings, create=options.create)
        self.transcripts: Transcripts[Any] = Transcripts()
        self.learning = LearningQueue()
        self.upkeep = threading.RLock()  # one consolidation or closing at a time
        self.process = os.getpid()
        self.closed = False
        self.embedders = [options.embedder]  # the one given, and during a re-embedding the next
        self._recognised: tuple[str, Embedder] | None = None  # a generation, and the embedder for it
        self._owner = object()  # of its scratch in each scope
        self._working: dict[Scope, int] = {}  # where it has scratch, and how much; the longest idle first
        self._working_total = 0
        self._lock = threading.Lock()

    def address(self, scope: str | None) -> Address:
        return Address(self.options.namespace, scope)

    def now(self) -> int:
        return to_micros(self.clock())

    def clock(self) -> datetime:
        """The time, in the zone that the clock gave it."""
        if not isinstance(moment := self.options.clock(), datetime):
            raise InvalidInputError(f"clock must return a datetime, not {type(moment).__name__}")
        return moment

    # Reading

    def snapshot(self, address: Address, *, fresh: bool = True) -> Snapshot:
        """A `fresh` one holds every write that had returned, in any worker, before the call."""
        pacer.note_read()
        return self._snapshot(self.store.scope(address), self.now(), fresh=fresh)[0]

    def scopes(self, prefix: str = "") -> list[str]:
        """The names that start with `prefix`, sorted. Some may hold only expired memories."""
        addresses = {*self.store.backend.summaries(self.options.namespace), *self.with_scratch()}
        return sorted(scope for _, scope in addresses if scope is not None and scope.startswith(prefix))

    def with_scratch(self) -> list[Address]:
        """The scopes in which this object has working memories, the longest idle first."""
        with self._lock:
            return [scope.address for scope in self._working]

    def scratch(self) -> list[Entry]:
        """All this object's working memories, with no request to the store."""
        with self._lock:
            held = [scope.scratch.get(self._owner, Scratch()) for scope in self._working]
        return [versions[-1] for scratch in held for versions in scratch.memories.values()]

    def count_uses(self, snapshot: Snapshot, ids: Sequence[str]) -> dict[str, Use]:
        """Count a recall of each, in RAM. Returns the uses that are not saved yet."""
        if not ids:
            return {}
        scope = self.store.scope(snapshot.address)
        uses = scope.count_uses(ids, snapshot.now)
        self.store.keep(scope)
        return uses

    def _snapshot(self, scope: Scope, now: int, *, fresh: bool) -> tuple[Snapshot, int]:
        """And how often the scope's uses had been saved."""
        uses, held = scope.uses, scope.scratch.get(self._owner)
        if held and held.embedder is not self.options.embedder:
            held = self._reembedded(scope, held)
        contents = scope.contents(fresh=fresh)
        self.store.keep(scope)
        cleared = self.store.backend.cleared(contents.ledger)
        scratch = scope.scratch_of(self._owner, held, contents, cleared).memories if held else {}
        searchable = partial(self._searchable, scope)
        snapshot = Snapshot(
            scope.address, contents, scratch, uses.by_id, cleared, now, self.settings, searchable
        )
        return snapshot, uses.saves

    def _searchable(self, scope: Scope, contents: Contents) -> Contents:
        def complete(entries: list[Entry]) -> list[Entry]:
            if lost := sum(entry.vectors is None for entry in entries):
                logger.warning("Embedding %d memories again, whose vectors Chroma lacks.", lost)
            return self.vectorizer(contents.ledger.generation).completed(entries)

        if (
            indexed := scope.searchable(contents, complete, notices=self.settings.notice_facts)
        ) is not contents:
            self.store.keep(scope)
        return indexed

    def _reembedded(self, scope: Scope, held: Scratch) -> Scratch:
        vectorizer = Vectorizer(self.options.embedder, notices=self.settings.notice_facts)
        memories = {id: tuple(vectorizer.afresh(versions)) for id, versions in held.memories.items()}
        scope.replace_scratch(self._owner, held, new := Scratch(memories, held.cleared, vectorizer.embedder))
        return new

    # Writing

    def commit(self, address: Address, operations: Sequence[ops.Operation]) -> list[Entry]:
        """Returns the entries that were written or deleted, in order. None of them if a guard fails."""
        return [entry for _, entry in self.apply(address, operations).done]

    def apply(
        self,
        address: Address,
        operations: Sequence[ops.Operation],
        vectorizer: Vectorizer | None = None,
        advance: Callable[[float], object] | None = None,
    ) -> Commit:
        """Commit the operations, report what they did, and keep working memory within its limits."""
        started, scope = time.perf_counter(), self.store.scope(address)
        try:
            commit = self._apply(scope, operations, vectorizer, advance)
            # Erasing also takes the rows that a failed or killed write may have left in the scope.
            is_wipe = self.store.backend.connection.shared and any(map(_wipes, operations[:1]))
            if is_wipe or scope.is_overdue or (scope.is_untidy and any(map(_erases, operations))):
                self._tidy(scope, thoroughly=is_wipe)
        finally:
            self.store.keep(scope)
        written = [
            entry.id
            for op, entry in commit.done
            if isinstance(op, ops.Remember | ops.Revise | ops.Rewrite | ops.Merge)
        ]
        deleted = [entry.id for op, entry in commit.done if isinstance(op, ops.Delete)]
        self.report("promote", address, [move.id for move in commit.moves.promoted], started, if_any=True)
        self.report("expire", address, [move.id for move in commit.moves.expired], started, if_any=True)
        self.report(
            "forget", address, deleted + [move.id for move in commit.moves.evicted], started, if_any=True
        )
        self.report("remember", address, written, started, if_any=True)
        self._bound_scratch(scope, commit)
        return commit

    def _apply(
        self,
        scope: Scope,
        operations: Sequence[ops.Operation],
        vectorizer: Vectorizer | None,
        advance: Callable[[float], object] | None,
    ) -> Commit:
        shared = self.store.backend.connection.shared
        # A write that only adds needs no read first: the log refuses it if it was planned on stale contents.
        fresh = not shared or not all(isinstance(op, ops.Remember | ops.IfAbsent) for op in operations)
        for attempt in count():
            clock = self.clock()
            snapshot, saves = self._snapshot(scope, to_micros(clock), fresh=fresh)
            commit = Commit(
                snapshot, operations, self.options.default_tier, utc_offset(clock), scope.last_seq
            )
            commit.reads_whole_scope = commit.clears and attempt < _EXACT_CLEARS
            if fresh or commit.only_adds:
                if commit.needs_embedder:
                    generation = snapshot.contents.ledger.generation
                    commit.complete(vectorizer := self.vectorizer(generation, vectorizer))
                    if shared or len(commit.changed) > sum(id in commit.scratch for id in commit.changed):
                        self.embedder(generation, record=True)
                is_current = commit.embedder in (None, self.options.embedder)
                if is_current and scope.commit(commit, self._owner, saves, advance):
                    return commit
            if attempt == _ATTEMPTS:
                break
            if shared and attempt:
                time.sleep(random.uniform(0, 0.02 * min(attempt, 10)))
            fresh = True
        raise StorageError("Other workers kept changing the same memories first. Try again.")

    def _tidy(self, scope: Scope, *, thoroughly: bool) -> None:
        try:
            scope.tidy(thoroughly=thoroughly)
        except StorageError as error:  # the commit stands, and must not be reported as failed
            scope.is_untidy = True
            logger.warning("Rows that are no longer in use could not be deleted yet: %s", error)

    def _bound_scratch(self, scope: Scope, commit: Commit) -> None:
        """The total limit is kept at the cost of the scopes that have been idle longest."""
        if not commit.scratch and scope not in self._working:
            return
        with self._lock:
            size = len(scope.scratch.get(self._owner, Scratch()).memories)
            self._working_total += size - self._working.get(scope, 0)
            if not size or any(id in commit.scratch for id in commit.changed):
                self._working.pop(scope, None)
            if size:
                self._working[scope] = size
        if not any(id in commit.scratch for id in commit.changed):
            return
        if size > self.settings.working_limit:  # other threads added to it meanwhile
            self.apply(scope.address, [ops.Retire(0)])
        while (surplus := self._working_total - self.settings.working_total_limit) > 0:
            self.apply(self.with_scratch()[0], [ops.Retire(surplus)])

    def release(self) -> None:
        with self._lock:
            for scope in self._working:
                scope.scratch.pop(self._owner, None)
            self._working.clear()
        open_stores.release(self.options.location, self.store)

    # The embedder

    def embedder(self, generation: str, *, record: bool = False) -> Embedder:
        """Ours, as it made that generation's vectors. With `record`, a store that has none takes it."""
        if (recognised := self._recognised) and recognised[0] == generation:
            return recognised[1]
        control, given = self.store.backend.control, self.embedders[0]
        theirs = control.embedder(generation)
        if theirs is None and record:
            theirs = control.embedder(generation, first=EmbedderMark(given.name, given.fingerprint()))
        if theirs is None:
            return self.options.embedder
        for candidate in reversed(self.embedders):
            if embedder := candidate.for_store(theirs.fingerprint):
                if generation == self.store.backend.manifest.generation:
                    self.options.embedder, self._recognised = embedder, (generation, embedder)
                return embedder
        raise EmbedderMismatchError(
            f"This store was built with {theirs.name} ({len(theirs.fingerprint)} dimensions), but "
            f"the embedder is a different one: {given.name} ({len(given.fingerprint())} dimensions). "
            "Pass the original embedder, or re-embed the store with memory.reembed(embedder) or: "
            "tiered-memory reembed STORE --embedder NAME"
        )

    def vectorizer(self, generation: str | None = None, earlier: Vectorizer | None = None) -> Vectorizer:
        """For a generation, or else for the one that we last used. An `earlier` one is kept if it will do."""
        if generation is None and self._recognised is None:
            generation = self.store.backend.latest_manifest().generation
        embedder = self.options.embedder if generation is None else self.embedder(generation)
        if earlier and earlier.embedder is embedder:
            return earlier
        return Vectorizer(embedder, notices=self.settings.notice_facts)

    def check_embedder_of(self, snapshot: Snapshot) -> Embedder:
        """The embedder whose vectors compare with the snapshot's. Raises if we were given another."""
        return self.embedder(snapshot.contents.ledger.generation)

    def report(
        self,
        kind: EventKind,
        address: Address,
        ids: list[str],
        started: float,
        tokens: int | None = None,
        *,
        if_any: bool = False,
    ) -> None:
        if if_any and not ids:
            return
        duration = time.perf_counter() - started
        logger.debug("%s: %d memories in %.1f ms", kind, len(ids), duration * 1000)
        if self.options.on_event is not None:
            try:
                self.options.on_event(Event(kind, address.namespace, address.scope, ids, duration, tokens))
            except Exception:  # the work is done, and a broken monitor must not say otherwise
                logger.exception("on_event failed.")


def _wipes(operation: ops.Operation) -> bool:
    return isinstance(operation, ops.Clear) and operation.filter == Filter()


def _erases(operation: ops.Operation) -> bool:
    return isinstance(operation, ops.Delete | ops.Clear | ops.Rewrite)
