"""One object's hold on a store. Every read is a `snapshot`, and every write is a `commit`."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import partial
from typing import Any, Final, TypeAlias

from tiered_memory.engine import learning
from tiered_memory.engine import operations as ops
from tiered_memory.engine.chats import LearningQueue, Transcripts
from tiered_memory.engine.commit import Commit
from tiered_memory.engine.contents import Contents
from tiered_memory.engine.scope import Scope, Scratch
from tiered_memory.engine.snapshot import Snapshot, Use
from tiered_memory.engine.stores import open_stores
from tiered_memory.engine.vectorizer import Vectorizer, reads_notes
from tiered_memory.entry import Address, Entry, to_micros
from tiered_memory.errors import EmbedderMismatchError, InvalidInputError, MemoryNotFoundError, StorageError
from tiered_memory.events import Event, EventKind
from tiered_memory.models.embedder import Embedder, as_embedder, same_embedder
from tiered_memory.models.hub import EARLIER_DEFAULT
from tiered_memory.models.reranker import Reranker
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.notes import BeforeWrite
from tiered_memory.reading.checked import CheckedReader
from tiered_memory.records import ALL_SCOPES, Tier, Whose
from tiered_memory.settings import Settings
from tiered_memory.store.backend import Upload
from tiered_memory.store.control import EmbedderMark
from tiered_memory.store.location import Location
from tiered_memory.threads import pacer, unforked

logger = logging.getLogger(__name__)

Plan: TypeAlias = Sequence[ops.Operation] | Callable[[Snapshot], Sequence[ops.Operation]]
"""Operations, or a function that gives them for a snapshot. Whenever any other commit to the scope gets in
first, the plan is worked out again on a fresh snapshot. So a function may run several times, at first perhaps
on a snapshot that is out of date, and only its last run counts."""

_ATTEMPTS: Final = 500  # each one that fails means that another write to the scope has succeeded
_THREADS_WAIT: Final = 2  # losses, after which other threads wait while we plan
_WORKERS_WAIT: Final = 3.0  # seconds of losing, after which other workers are asked to
_LONGEST_WAIT: Final = 10.0
_LONGEST_BACKOFF: Final = 1.0
_OVERDUE: Final = 8  # times the length at which consolidation would have shortened a log


@dataclass
class Options:
    location: Location
    create: bool
    namespace: str | None
    default_tier: Tier
    settings: Settings
    embedder: Embedder
    embedder_is_chosen: bool
    reader: CheckedReader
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
        return self._snapshot(self.store.scope(address), self.now(), fresh=fresh)

    def known(self, address: Address, snapshot: Snapshot | None = None, *, in_chat: bool = False) -> Snapshot:
        """A snapshot whose profile is whole: what was stored without a reading is read now, once."""
        snapshot = snapshot or self.snapshot(address)
        notes = in_chat and self.settings.notice_facts
        notes = notes or reads_notes(self.check_embedder_of(snapshot), self.options.reader)
        if not learning.unread(snapshot.profile, self.settings, notes=notes):
            return snapshot
        self.apply(address, [ops.Read()])
        return self.snapshot(address)

    def addresses(self, scope: Whose) -> list[Address]:
        """Sorted. Some may hold only expired memories."""
        if scope is not ALL_SCOPES:
            return [self.address(scope)]
        stored = self.store.backend.summaries(self.options.namespace)
        return sorted({*stored, *self.with_scratch()}, key=lambda address: address.scope or "")

    def scopes(self, prefix: str = "") -> list[str]:
        return [scope for _, scope in self.addresses(ALL_SCOPES) if scope and scope.startswith(prefix)]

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

    def _snapshot(self, scope: Scope, now: int, *, fresh: bool) -> Snapshot:
        revision, uses, held = scope.revision, scope.uses, scope.scratch.get(self._owner)
        if held and held.embedder is not self.options.embedder:
            held = self._reembedded(scope, held)
        contents = scope.contents(fresh=fresh)
        self.store.keep(scope)
        cleared = self.store.backend.cleared(contents.ledger)
        scratch, _, embedder = scope.scratch_of(self._owner, held, contents, cleared) if held else Scratch()
        indexer = partial(self._searchable, scope)
        return Snapshot(
            scope.address, contents, scratch, embedder, uses, revision, cleared, now, self.settings, indexer
        )

    @unforked
    def _searchable(self, scope: Scope, contents: Contents) -> Contents:
        def complete(entries: list[Entry]) -> list[Entry]:
            if lost := sum(entry.vectors is None for entry in entries):
                logger.warning("Embedding %d memories again, whose vectors Chroma lacks.", lost)
            return self.vectorizer(contents.ledger.generation).completed(entries)

        if (indexed := scope.searchable(contents, complete)) is not contents:
            self.store.keep(scope)
        return indexed

    def _reembedded(self, scope: Scope, held: Scratch) -> Scratch:
        vectorizer = Vectorizer(self.options.embedder, self.options.reader)
        memories = {id: tuple(vectorizer.afresh(versions)) for id, versions in held.memories.items()}
        scope.replace_scratch(self._owner, held, new := Scratch(memories, held.cleared, vectorizer.embedder))
        return new

    # Writing

    def commit(self, address: Address, plan: Plan) -> list[Entry]:
        """Returns the entries that were written or deleted, in order. None of them if a guard fails."""
        return [entry for _, entry in self.apply(address, plan).done]

    def apply(
        self, address: Address, plan: Plan, vectorizer: Vectorizer | None = None, upload: Upload | None = None
    ) -> Commit:
        """Commit the plan, report what it did, and keep working memory within its limits."""
        started, scope, upload = time.perf_counter(), self.store.scope(address), upload or Upload()
        try:
            commit = self._apply(scope, plan, vectorizer, upload)
            upload.sent.clear()
            # Erasing also takes the rows that a failed or killed write may have left in the scope.
            is_wipe = self.store.backend.connection.shared and commit.wipes
            if is_wipe or scope.has_long_log(_OVERDUE) or (scope.is_untidy and commit.erases):
                self._tidy(scope)
        finally:
            scope.is_untidy |= bool(upload.sent)
            self.store.keep(scope)
        for kind, ids in commit.events().items():
            self.report(kind, address, ids, started)
        self._bound_scratch(scope, commit)
        return commit

    def _apply(self, scope: Scope, plan: Plan, vectorizer: Vectorizer | None, upload: Upload) -> Commit:
        clock, shared, took = self.clock(), self.store.backend.connection.shared, 0.0

        @unforked
        def attempt(*, fresh: bool) -> Commit | None:
            snapshot = self._snapshot(scope, to_micros(clock), fresh=fresh)
            operations = plan(snapshot) if callable(plan) else plan
            generation = snapshot.contents.ledger.generation

            def models() -> Vectorizer:
                nonlocal vectorizer
                return (vectorizer := self.vectorizer(generation, vectorizer))

            commit = Commit(snapshot, operations, self.options.default_tier, clock, models)
            if not (fresh or commit.is_stored):
                return None
            if commit.needs_embedder:
                if snapshot.embedder not in (None, models().embedder):
                    return None
                commit.complete(models())
                if shared or commit.is_stored:
                    self.embedder(generation, record=True)
            return commit if scope.commit(commit, self._owner, upload) else None

        # A write needs no read first, since it loses its number if it was planned on stale contents.
        with suppress(MemoryNotFoundError, InvalidInputError, EmbedderMismatchError):
            if shared and (commit := attempt(fresh=False)):
                return commit
        began = time.monotonic()
        for losses in range(_ATTEMPTS):
            with scope.writing if losses >= _THREADS_WAIT else nullcontext():
                if shared and time.monotonic() - began >= _WORKERS_WAIT:
                    scope.ask_for_time(min(1 + 2 * took, _LONGEST_WAIT))
                started = time.monotonic()
                if commit := attempt(fresh=True):
                    return commit
                took = time.monotonic() - started
            if shared:  # in step with the time of an attempt, which grows as a server gets busy
                time.sleep(random.uniform(0, min(took * 2 ** min(losses + 1, 10), _LONGEST_BACKOFF)))
        raise StorageError("Other workers kept writing to the scope first. Try again.")

    def _tidy(self, scope: Scope) -> None:
        try:
            scope.tidy()
        except StorageError as error:  # the commit stands, and must not be reported as failed
            logger.warning("Rows that are no longer in use could not be deleted yet: %s", error)

    def _bound_scratch(self, scope: Scope, commit: Commit) -> None:
        """The total limit is kept at the cost of the scopes that have been idle longest."""
        if not commit.scratch and scope not in self._working:
            return
        has_grown = any(id in commit.scratch for id in commit.changed)
        with self._lock:
            size = len(scope.scratch.get(self._owner, Scratch()).memories)
            self._working_total += size - self._working.get(scope, 0)
            if not size or has_grown:
                self._working.pop(scope, None)
            if size:
                self._working[scope] = size
        while has_grown and (surplus := self._working_total - self.settings.working_total_limit) > 0:
            self.apply(self.with_scratch()[0], [ops.Retire(surplus)])

    def release(self) -> None:
        with self._lock:
            for scope in self._working:
                scope.scratch.pop(self._owner, None)
            self._working.clear()
        open_stores.release(self.options.location, self.store)

    # The embedder

    def embedder(self, generation: str, *, record: bool = False) -> Embedder:
        """Ours, if it made that generation's vectors. With `record`, a store that has none takes it."""
        if (recognised := self._recognised) and recognised[0] == generation:
            return recognised[1]
        control, given = self.store.backend.control, self.embedders[0]
        theirs = control.embedder(generation)
        if theirs is None and record:
            theirs = control.embedder(generation, first=EmbedderMark(given.name, given.fingerprint()))
        if theirs is None:
            return self.options.embedder
        keeps = theirs.name == EARLIER_DEFAULT and not self.options.embedder_is_chosen
        for embedder in [as_embedder(theirs.name)] if keeps else reversed(self.embedders):
            if same_embedder(embedder.fingerprint(), theirs.fingerprint):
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
            generation = self.store.backend.control.latest().generation
        embedder = self.options.embedder if generation is None else self.embedder(generation)
        if earlier and earlier.embedder is embedder:
            return earlier
        return Vectorizer(embedder, self.options.reader)

    def check_embedder_of(self, snapshot: Snapshot) -> Embedder:
        """The embedder whose vectors compare with the snapshot's. Raises if we were given another."""
        return self.embedder(snapshot.contents.ledger.generation)

    def report(
        self, kind: EventKind, address: Address, ids: list[str], started: float, tokens: int | None = None
    ) -> None:
        duration = time.perf_counter() - started
        logger.debug("%s: %d memories in %.1f ms", kind, len(ids), duration * 1000)
        if self.options.on_event is not None:
            try:
                self.options.on_event(Event(kind, address.namespace, address.scope, ids, duration, tokens))
            except Exception:  # the work is done, and a broken monitor must not say otherwise
                logger.exception("on_event failed.")
