"""One object's hold on a store. `view` and `change` are the two doors that every operation goes through."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import islice
from typing import Any, TypeVar

from tiered_memory.engine.cache import CachedScope
from tiered_memory.engine.draft import Draft, Plan
from tiered_memory.engine.lanes import Lanes
from tiered_memory.engine.operations import Operation
from tiered_memory.engine.shared import Use, engines
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Address, Entry, to_micros
from tiered_memory.errors import EmbedderMismatchError, InvalidInputError
from tiered_memory.events import Event, EventKind
from tiered_memory.models.embedder import Embedder, same_embedder
from tiered_memory.models.reranker import Reranker
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.notes import BeforeWrite
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.store.heads import Head
from tiered_memory.store.location import Location
from tiered_memory.store.manifest import EmbedderMark
from tiered_memory.store.rows import row_id
from tiered_memory.store.store import Advance
from tiered_memory.tiers.scratch import Scratch
from tiered_memory.tiers.transcripts import Transcripts

logger = logging.getLogger(__name__)

T = TypeVar("T")

_UNUSED = Use(0, 0)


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


class Workspace:
    def __init__(self, options: Options) -> None:
        self.options, self.settings = options, options.settings
        self.engine = engines.acquire(options.location, options.settings, create=options.create)
        self.scratch = Scratch()
        self.transcripts: Transcripts[Any] = Transcripts()
        self.learning = Lanes()
        self.upkeep = threading.RLock()  # one consolidation or closing at a time
        self.process = os.getpid()
        self.closed = False
        self._recognised: tuple[str, Embedder] | None = None

    def address(self, scope: str | None) -> Address:
        return Address(self.options.namespace, scope)

    def now(self) -> int:
        return to_micros(self.clock())

    def clock(self) -> datetime:
        """The time, in the zone that the clock gave it."""
        if not isinstance(moment := self.options.clock(), datetime):
            raise InvalidInputError(f"clock must return a datetime, not {type(moment).__name__}")
        return moment

    def snapshot(self, address: Address) -> Snapshot:
        with self.view(address) as view:
            return view

    def commit(self, address: Address, operations: Sequence[Operation]) -> list[Entry]:
        """Returns the entries that were written or deleted, in order. None of them if a guard fails."""
        from tiered_memory.engine.writing import commit

        return commit(self, address, operations)

    def check_embedder_of(self, snapshot: Snapshot) -> None:
        """Refuse to compare our vectors with a snapshot's, if another embedder made those."""
        self.check_embedder(snapshot.head.generation)

    def count_uses(self, snapshot: Snapshot, ids: Sequence[str]) -> dict[str, Use]:
        """Count a recall of each, in RAM. Returns the uses that are not saved yet."""
        if not ids:
            return {}
        with snapshot.cached.lock:
            unsaved = self.engine.uses.setdefault(snapshot.address, {})
            uses = {id: Use(unsaved.get(id, _UNUSED).recalls + 1, snapshot.now) for id in ids}
            unsaved.update(uses)
        return uses

    @contextmanager
    def view(self, address: Address) -> Iterator[Snapshot]:
        cached = self.engine.cache.get(address)
        with cached.lock:
            yield self._view(cached, self.engine.heads.read(address))

    def change(
        self,
        address: Address,
        edit: Callable[[Draft], T],
        vectorizer: Vectorizer | None = None,
        advance: Advance = lambda share: None,
    ) -> T:
        """Apply `edit` and save the result. It runs again if another worker got in first, so keep it pure."""
        started, engine = time.perf_counter(), self.engine
        cached = engine.cache.get(address)
        vectorizer = vectorizer or Vectorizer(self.options.embedder)
        with cached.writing:
            draft, result, plan = self._draft(cached, None, edit, vectorizer)
            head = draft.head
            if plan.writes or plan.deletes or draft.clears:
                with self._distrusting_on_error(cached), engine.heads.claim(address) as claim:
                    if claim.head != draft.head:
                        draft, result, plan = self._draft(cached, claim.head, edit, vectorizer)
                    self._write(draft, plan, advance)
                    claim.changed_rows = [row_id(address, entry) for entry in (*plan.deletes, *plan.writes)]
                    claim.clears = draft.clears
                head = claim.head
            self._adopt(draft, plan, head)
        self.report("promote", address, [move.id for move in draft.moves.promoted], started, if_any=True)
        self.report("expire", address, [move.id for move in draft.moves.expired], started, if_any=True)
        self.report("forget", address, [move.id for move in draft.moves.evicted], started, if_any=True)
        return result

    def check_embedder(self, generation: str, *, record: bool = False) -> None:
        """Refuse an embedder other than the store's. With `record`, a store that has none takes ours."""
        embedder = self.options.embedder
        if self._recognised == (generation, embedder):
            return
        ours = EmbedderMark(embedder.name, embedder.fingerprint())
        if theirs := self.engine.store.embedder(generation, first=ours if record else None):
            if not same_embedder(theirs.fingerprint, ours.fingerprint):
                raise EmbedderMismatchError(
                    f"This store was built with {theirs.name} ({len(theirs.fingerprint)} dimensions), but "
                    f"the embedder is a different one: {ours.name} ({len(ours.fingerprint)} dimensions). "
                    "Pass the original embedder, or re-embed the store with memory.reembed(embedder) or: "
                    "tiered-memory reembed STORE --embedder NAME"
                )
            self._recognised = generation, embedder

    def check_embedder_once(self) -> None:
        """Ahead of a long embedding. The write checks again, against the store as it then is."""
        if self._recognised is None:
            self.check_embedder(self.engine.store.latest_manifest().generation)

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

    def _view(self, cached: CachedScope, head: Head) -> Snapshot:
        head = self.engine.refresh(cached, head, self.heal)
        self.engine.cache.keep(cached)
        scratch = self.scratch.get(cached.address, head.cleared)
        if scratch and not cached.memories.keys().isdisjoint(scratch):  # another object has since stored them
            scratch = {id: versions for id, versions in scratch.items() if id not in cached.memories}
            self.scratch.set(cached.address, head.cleared, scratch)
        return Snapshot(
            cached, head, scratch, self.engine.uses.get(cached.address, {}), self.now(), self.settings
        )

    def heal(self, entries: list[Entry], generation: str) -> list[Entry]:
        self.check_embedder(generation)
        return Vectorizer(self.options.embedder).embedded(entries)

    def _draft(
        self, cached: CachedScope, head: Head | None, edit: Callable[[Draft], T], vectorizer: Vectorizer
    ) -> tuple[Draft, T, Plan]:
        with cached.lock:
            view = self._view(cached, head or self.engine.heads.read(cached.address))
            draft = Draft(
                cached, view.head, dict(view.scratch), view.uses, view.now, self.settings, vectorizer
            )
            result = edit(draft)
            draft.retire(
                list(islice(draft.scratch, max(len(draft.scratch) - self.settings.working_limit, 0)))
            )
            draft.uses = {id: draft.uses[id] for id in draft.changed if id in draft.uses}  # those it saves
            return draft, result, draft.plan()

    def _write(self, draft: Draft, plan: Plan, advance: Advance) -> None:
        store, address, generation = self.engine.store, draft.cached.address, draft.head.generation
        if plan.writes and plan.writes[0].vectors is not None:
            self.check_embedder(generation, record=True)
        store.delete(address, generation, plan.deletes)
        store.write(address, generation, plan.writes, advance)

    def _adopt(self, draft: Draft, plan: Plan, head: Head) -> None:
        """Make what was written visible, all at once."""
        cached = draft.cached
        with cached.lock, self._distrusting_on_error(cached):
            if draft.head.changes_since(cached.head) == []:  # or a reader has moved on, and will fetch it
                cached.update(plan.lasting)
                cached.head = head
            cached.healed.difference_update(plan.lasting)
            self.scratch.set(cached.address, head.cleared, draft.scratch)
            uses = self.engine.uses.get(cached.address, {})
            for id, versions in draft.changed.items():
                use, saved = uses.pop(id, _UNUSED), draft.uses.get(id, _UNUSED)
                if versions and use.recalls > saved.recalls:  # recalled again while we wrote
                    uses[id] = Use(use.recalls - saved.recalls, use.at)
            self.engine.cache.keep(cached)

    @contextmanager
    def _distrusting_on_error(self, cached: CachedScope) -> Iterator[None]:
        """After a failed or interrupted write, only Chroma knows what is stored."""
        try:
            yield
        except BaseException:
            with cached.lock:
                cached.head = None
            raise
