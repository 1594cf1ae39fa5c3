"""A change to one scope, made in RAM first and then written whole."""

import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Entry, Versions
from tiered_memory.errors import MemoryNotFoundError
from tiered_memory.events import Consolidation, Move
from tiered_memory.records import Tier
from tiered_memory.tiers import rules


class Plan(NamedTuple):
    """What a draft asks of Chroma, and the lasting memories that result."""

    deletes: list[Entry]
    writes: list[Entry]
    lasting: dict[str, Versions]


@dataclass
class Draft(Snapshot):
    scratch: dict[str, Versions]
    vectorizer: Vectorizer
    changed: dict[str, Versions] = field(default_factory=dict)
    moves: Consolidation = field(default_factory=Consolidation)
    clears: bool = False
    _seq: int = 0

    def stored(self, id: str) -> Versions:
        return self.changed[id] if id in self.changed else super().stored(id)

    def ids(self) -> list[str]:
        return list(dict.fromkeys([*super().ids(), *self.changed]))

    def require(self, id: str) -> Versions:
        if versions := self.get(id):
            return versions
        raise MemoryNotFoundError(
            f"There is no memory with id {id!r} in scope {self.cached.address.scope!r}."
        )

    def next_seq(self) -> int:
        # The real time keeps working memories in order with lasting ones, and with other workers'.
        latest = next(reversed(self.scratch.values()))[-1].seq if self.scratch else 0
        self._seq = max(time.time_ns() // 1000, 1 + max(self._seq, self.cached.last_seq, latest))
        return self._seq

    def put(self, id: str, versions: Versions) -> None:
        """Set a memory's versions, or with none, delete it."""
        embedded = {(version.key, version.text, version.speaker) for version in self.stored(id)}
        versions = tuple(
            version
            if version.spans and (version.key, version.text, version.speaker) in embedded
            else self.vectorizer.embedded([version])[0]
            for version in versions
        )
        before = self.scratch.get(id)
        working = bool(versions) and versions[-1].tier is Tier.WORKING
        if before and (not working or _said(before) != _said(versions)):
            del self.scratch[id]  # said again, it is the newest
        if working:
            self.scratch[id] = versions
        self.changed[id] = versions

    def promote(self, id: str) -> None:
        versions = self.stored(id)
        source = versions[-1].tier
        if target := rules.NEXT_TIER.get(source):
            self.put(id, rules.moved(versions, target, self.now, self.settings))
            self.moves.promoted.append(Move(id, self.cached.address.scope, source, target))

    def remove(self, id: str, report: list[Move]) -> None:
        report.append(Move(id, self.cached.address.scope, self.stored(id)[-1].tier, None))
        self.put(id, ())

    def retire(self, ids: list[str]) -> None:
        """Take memories out of the working tier: upwards if they matter, or else for good."""
        for id in ids:
            if (versions := self.get(id)) and rules.has_earned_promotion(versions[-1], self.settings):
                self.promote(id)
            else:
                self.put(id, ())

    def plan(self) -> Plan:
        plan = Plan([], [], {})
        for id, versions in self.changed.items():
            before = {version.key: version for version in self.cached.memories.get(id, ())}
            lasting = () if id in self.scratch else versions
            if id in self.cached.healed:
                lasting = tuple(map(self._with_vectors, lasting))
            if before or lasting:
                plan.lasting[id] = lasting
            plan.writes.extend(
                new for new in lasting if before.pop(new.key, None) != new or new.vectors is not None
            )
            plan.deletes.extend(before.values())
        if any(entry.vectors is not None for entry in plan.writes):  # then all go in one upsert
            plan.writes[:] = map(self._with_vectors, plan.writes)
        return plan

    def _with_vectors(self, entry: Entry) -> Entry:
        return entry if entry.vectors is not None else replace(entry, vectors=self.vectors(entry))


def _said(versions: Versions) -> tuple[int, int]:
    return versions[-1].seq, versions[-1].reinforcements
