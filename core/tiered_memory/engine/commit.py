"""Operations worked out against a snapshot: what they change, and what must be written for that."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import count, islice
from typing import Final

from tiered_memory.engine import learning
from tiered_memory.engine import operations as ops
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Entry, Statement, Versions
from tiered_memory.errors import MemoryNotFoundError
from tiered_memory.events import Consolidation, EventKind, Move
from tiered_memory.filters import Filter
from tiered_memory.profile.removal import other_half, rest_id, rest_of
from tiered_memory.records import Tier
from tiered_memory.store.ledger import Change, Counts
from tiered_memory.threads import pacer
from tiered_memory.tiers import revisions, rules

_REPORTED: Final[Sequence[EventKind]] = ("promote", "expire", "forget", "remember", "withhold")


class Commit:
    """Making one changes nothing, so a call can make another if a rival gets in first.

    It is made under no lock, then completed with the embedder, and only then handed to its `Scope`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        operations: Sequence[ops.Operation],
        tier: Tier,
        clock: datetime,
        vectorizer: Callable[[], Vectorizer],
    ) -> None:
        """`tier` is the default one, and `clock` is the snapshot's time in its own zone."""
        self.snapshot, self.operations, self._tier, self._clock = snapshot, operations, tier, clock
        self._now, self._settings = snapshot.now, snapshot.settings
        # The real time keeps working memories in order with lasting ones, and with other workers'.
        working = (versions[-1].seq for versions in snapshot.scratch.values())
        last = max(time.time_ns() // 1000, snapshot.contents.ledger.summary.last_seq, *working)
        self._seqs = count(last + 1)
        self.changed: dict[str, Versions] = {}
        self.scratch = dict(snapshot.scratch)
        self.done: list[tuple[ops.Operation, Entry]] = []
        self.moves = Consolidation()
        self.clears = False
        self.embedder = snapshot.embedder  # whose vectors it brings
        if all(map(self._holds, operations)):
            for operation in pacer.paced(operations):
                self._perform(operation)
            self._retire(list(islice(self.scratch, max(len(self.scratch) - self._settings.working_limit, 0))))
            self._learn(vectorizer)
            for operation in pacer.paced(operations):
                if isinstance(operation, ops.Amend):
                    self._amend(operation)
            for id in pacer.paced(list(self.changed)):
                if any(entry.holds for entry in (*snapshot.get(id)[-1:], *self._get(id)[-1:])):
                    self._renew_rest(id)
            self.done = [(operation, self._latest(entry)) for operation, entry in self.done]
        self._writes = {id: self._to_write(id) for id in pacer.paced(self.changed)}

    @property
    def is_stored(self) -> bool:
        """Whether it joins the log, where it loses if its snapshot was out of date."""
        stored = self.snapshot.contents.memories
        return any(id in stored or (own and id not in self.scratch) for id, own in self.changed.items())

    @property
    def needs_embedder(self) -> bool:
        """Whether it has vectors to make, or brings those of a working memory."""
        return any(
            id in self.snapshot.scratch or entry.vectors is None or len(entry.vectors) < len(entry.parts)
            for id, writes in self._writes.items()
            for entry in writes
            if not entry.row
        )

    @property
    def wipes(self) -> bool:
        return any(isinstance(each, ops.Clear) and each.filter == Filter() for each in self.operations[:1])

    @property
    def erases(self) -> bool:
        erasing = ops.Clear | ops.Rewrite
        return any(isinstance(each, erasing) or _event(each) == "forget" for each in self.operations)

    def events(self) -> dict[EventKind, list[str]]:
        """The ids that each kind of event is about, if it is about any."""
        ids: dict[EventKind | None, list[str]] = defaultdict(list)
        for operation, entry in self.done:
            ids[_event(operation)].append(entry.id)
        ids["promote"] += [move.id for move in self.moves.promoted]
        ids["expire"] += [move.id for move in self.moves.expired]
        ids["forget"] += [move.id for move in self.moves.evicted]
        return {kind: list(dict.fromkeys(ids[kind])) for kind in _REPORTED if ids[kind]}

    def complete(self, vectorizer: Vectorizer) -> None:
        wanting = [entry for writes in self._writes.values() for entry in writes if not entry.row]
        whole = iter(vectorizer.completed(wanting))
        for id, writes in self._writes.items():
            writes[:] = [entry if entry.row else next(whole) for entry in writes]
            if id in self.scratch:
                self.scratch[id] = tuple(writes)
        self.embedder = vectorizer.embedder

    def change(self) -> tuple[Change, list[Entry]]:
        """What joins the log, and the versions that need rows."""
        stored, address = self.snapshot.contents.memories, self.snapshot.address
        writes = {id: own for id, own in self._writes.items() if own and id not in self.scratch}
        old = {entry.row: entry for id in self.changed for entry in stored.get(id, ())}
        new, amended = [], {}
        for entry in pacer.paced(entry for own in writes.values() for entry in own):
            if not entry.row:
                new.append(entry)
            elif old.pop(entry.row) != entry:
                amended[entry.row] = Counts.of(entry)
        summary = self.snapshot.contents.ledger.summary.after(
            address,
            [stored[id][-1] for id in self.changed if id in stored],
            [own[-1] for own in writes.values()],
            (versions[-1] for id, versions in stored.items() if id not in self.changed),
            partial(rules.has_earned_promotion, settings=self._settings),
        )
        return Change(summary, amended, list(old), self.clears), new

    # The operations

    def _holds(self, operation: ops.Operation) -> bool:
        if isinstance(operation, ops.IfPresent):
            return any(not current.withheld for current in self._get(operation.id)[-1:])
        return not (isinstance(operation, ops.IfAbsent) and self._get(operation.id))

    def _perform(self, operation: ops.Operation) -> None:
        match operation:
            case ops.EndSession(session):
                entries = self.snapshot.session(session)
                for entry in pacer.paced(entries):
                    if versions := self._stored(entry.id):
                        self._put(entry.id, (*versions[:-1], replace(versions[-1], archived=True)))
                self._retire([entry.id for entry in entries if entry.id in self.scratch])
            case ops.Clear(filter, matches_learning):
                everything = [*self.snapshot.contents.memories.values(), *self.scratch.values()]
                for versions in pacer.paced(everything):
                    if filter.matches(versions[-1]):
                        self._perform(ops.Delete(versions[-1].id))
                self.clears = bool(self.changed) or matches_learning or filter == Filter()
            case ops.Consolidate():
                self._consolidate()
            case ops.Retire(most):
                self._retire(list(islice(self.scratch, most)))
            case _ if isinstance(operation, ops.Edit) and (edited := self._edit(operation)):
                self.done.append((operation, edited))

    def _edit(self, operation: ops.Edit) -> Entry | None:
        """Returns the version that it wrote or deleted, if any."""
        now, settings = self._now, self._settings
        match operation:
            case ops.Remember(note, marks):
                tier = revisions.chosen_tier(note, self._tier)
                spare_seq, seq = next(self._seqs), next(self._seqs)
                fresh = revisions.first_version(note, marks, tier, seq, self._clock, settings)
                before = self._get(fresh.id)
                versions, written = revisions.remembered(before, note, marks, fresh, spare_seq, settings)
                self._put(fresh.id, versions)
                return written
            case ops.Revise(id, given):
                self._put(id, revisions.updated(self._require(id), given, next(self._seqs), now, settings))
            case ops.Rewrite(id, text) if versions := self._get(id):
                self._put(id, (replace(versions[-1], text=text, stale=(), mentions=None, spans=()),))
            case ops.Merge(imported):
                before = self._get(id := imported[-1].id)
                if (versions := revisions.merged(before, imported, now, settings)) is before:
                    return None
                self._put(id, versions)
            case ops.Promote(id):
                self._require(id)
                self._promote(id)
            case ops.Delete(id) if self._stored(id):  # an expired one goes too, but was gone to the caller
                versions = self._get(id)
                self._put(id, ())
                return versions[-1] if versions else None
            case _:
                return None
        return self._stored(id)[-1]

    def _learn(self, vectorizer: Callable[[], Vectorizer]) -> None:
        reads_all = ops.Read() in self.operations[:1]
        if reads_all or any(own and learning.is_unread(own[-1]) for own in self.changed.values()):
            told = (each for each in self.operations if isinstance(each, ops.Remember))
            befores = {each.note.id: each.before for each in told if each.note.id and each.before is not None}
            following = learning.taken_in(self.snapshot, self.changed, befores, vectorizer(), reads_all)
            for id, versions in following.items():
                self._put(id, _with_uses(versions, self._stored(id)))

    def _amend(self, operation: ops.Amend) -> None:
        if not (before := self._get(id := operation.id)):
            return
        if not before[-1].holds and other_half(before[-1], self.snapshot.get):
            return  # a rest is made afresh from the memory that it is left of
        after = operation.change(before)
        if after and after[-1].holds != before[-1].holds:  # which may change when it expires
            after = rules.moved(after, after[-1].tier, self._now, self._settings)
        self._put(id, after)
        self.done.append((operation, (after or before)[-1]))

    def _renew_rest(self, id: str) -> None:
        rest = _with_uses(rest_of(self._stored(id)), self._stored(rest_id(id)))
        self._put(rest_id(id), rest and rules.moved(rest, rest[-1].tier, self._now, self._settings))

    def _latest(self, entry: Entry) -> Entry:
        versions = self.changed.get(entry.id)
        return versions[-1] if versions and versions[-1].seq == entry.seq else entry

    def _consolidate(self) -> None:
        snapshot, contents = self.snapshot, self.snapshot.contents
        for id in pacer.paced({*snapshot.uses, *contents.unsaved}):
            self._put(id, self._stored(id))
        for id in snapshot.expired():
            self._remove(id, self.moves.expired)
        waiting = self._in_tier(Tier.SHORT_TERM) if Tier.SHORT_TERM in contents.ledger.summary.counts else ()
        for id in [*self.scratch, *(entry.id for entry in waiting)]:
            while (versions := self._stored(id)) and rules.has_earned_promotion(versions[-1], self._settings):
                self._promote(id)
        for tier, retention in self._settings.retention.items():
            for entry in rules.evictions(self._in_tier(tier), retention, self._now):
                self._remove(entry.id, self.moves.evicted)

    def _in_tier(self, tier: Tier) -> list[Entry]:
        held = (v for v in self.snapshot.contents.memories.values() if v[-1].id not in self.changed)
        return [v[-1] for v in pacer.paced((*held, *self.changed.values())) if v and v[-1].tier is tier]

    def _promote(self, id: str) -> None:
        versions = self._stored(id)
        source = versions[-1].tier
        if target := rules.NEXT_TIER.get(source):
            self._put(id, rules.moved(versions, target, self._now, self._settings))
            self.moves.promoted.append(Move(id, self.snapshot.address.scope, source, target))

    def _remove(self, id: str, report: list[Move]) -> None:
        report.append(Move(id, self.snapshot.address.scope, self._stored(id)[-1].tier, None))
        self._put(id, ())

    def _retire(self, ids: Iterable[str]) -> None:
        for id in ids:
            if (versions := self._get(id)) and rules.has_earned_promotion(versions[-1], self._settings):
                self._promote(id)
            else:
                self._put(id, ())

    # The scope as it would be

    def _stored(self, id: str) -> Versions:
        return self.changed[id] if id in self.changed else self.snapshot.stored(id)

    def _get(self, id: str) -> Versions:
        versions = self._stored(id)
        return () if versions and rules.is_expired(versions[-1], self._now, self._settings) else versions

    def _require(self, id: str) -> Versions:
        if versions := self._get(id):
            return versions
        raise MemoryNotFoundError(
            f"There is no memory with id {id!r} in scope {self.snapshot.address.scope!r}."
        )

    def _put(self, id: str, versions: Versions) -> None:
        """Set a memory's versions, or with none, delete it."""
        before = self.scratch.get(id)
        is_working = bool(versions) and versions[-1].tier is Tier.WORKING
        if before and (not is_working or _saying(before) != _saying(versions)):
            del self.scratch[id]  # said again, it is the newest
        if is_working:
            self.scratch[id] = versions
        self.changed[id] = versions

    # What must be written

    def _to_write(self, id: str) -> list[Entry]:
        """Each version with its row if that can stay, or else with whatever vectors still fit it."""
        contents = self.snapshot.contents
        before = {old.key: old for old in contents.memories.get(id) or self.snapshot.scratch.get(id, ())}
        writes = []
        for entry in self.changed[id]:
            old = before.get(entry.key)
            is_saved = old and old.row and id not in contents.unsaved
            if old and is_saved and (entry is old or Counts.of(old).on(entry) == old):
                entry = entry if entry.row == old.row else replace(entry, row=old.row)
            elif old and (old.text, old.speaker) == (entry.text, entry.speaker):
                vectors = contents.vectors(old) if old.vectors is None else old.vectors
                kept = len(old.parts if _noticed(old) == _noticed(entry) else old.spans)
                vectors = None if vectors is None else vectors[:kept]
                entry = replace(entry, row="", spans=old.spans, vectors=vectors)
            elif entry.spans or entry.row:
                entry = replace(entry, row="", spans=(), vectors=None)
            writes.append(entry)
        return writes


def _event(operation: ops.Operation) -> EventKind | None:
    if isinstance(operation, ops.Amend | ops.Promote):
        return getattr(operation, "event", None)
    return "forget" if isinstance(operation, ops.Delete) else "remember"


def _noticed(entry: Entry) -> list[Statement]:
    return [mention.said for mention in entry.mentions or () if mention.noticed]


def _saying(versions: Versions) -> tuple[int, int]:
    return versions[-1].seq, versions[-1].reinforcements


def _with_uses(versions: Versions, old: Versions) -> Versions:
    if not (versions and old):
        return versions
    used = replace(versions[-1], access_count=old[-1].access_count, accessed_at=old[-1].accessed_at)
    return (*versions[:-1], used)
