"""One scope, as a visitor may see and change it. The profile decides all else."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

from tiered_memory import Explanation, Fact, InvalidInputError, MemoryNotFoundError, TieredMemory
from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Snapshot, facts, transfer
from tiered_memory.entry import Entry, Mention, Versions
from tiered_memory.filters import Filter
from tiered_memory.profile.known import Known, Telling
from tiered_memory.records import FactKind, Origin
from tiered_memory.text.terms import words


class Line(NamedTuple):
    """A fact, with the words that stand for it and each time that it was said."""

    fact: Fact
    shown: Telling
    said: list[Telling]


class View:
    """With an `origin`, the scope's other memories are treated as if they did not exist."""

    def __init__(self, store: TieredMemory, scope: str | None, origin: Origin | None) -> None:
        self.store, self.scope, self.origin = store, scope, origin
        self.engine = store._engine()
        self.address = self.engine.address(scope)

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.engine.snapshot(self.address)

    def shows(self, entry: Entry) -> bool:
        return self.origin in (None, entry.origin)

    def known(self) -> tuple[list[Known], list[Known]]:
        """The facts and instructions that hold, and those that have ended. The newest come first."""
        self.snapshot = self.engine.known(self.address, self.snapshot)
        current, ended = list[Known](), list[Known]()
        for fact in facts.known(self.snapshot, self.origin, newest_first=True):
            (current if fact.is_current(self.snapshot.now) else ended).append(fact)
        return current, ended

    def line(self, known: Known) -> Line:
        fact = facts.as_fact(self.snapshot, known)
        if not all(map(self.shows, self.snapshot.get(fact.source))):
            fact = fact.model_copy(update={"replaces": None})
        own = (telling for telling in known.tellings if self.shows(telling.entry))
        told = {t.entry.id: t for t in own if not (t.entry.withheld or t.is_corrected)}
        # A pin, or a model's note of it, is no further time that it was said.
        said = [telling for telling in told.values() if telling.mention.noticed or not telling.entry.source]
        return Line(fact, known.shown, said or [known.shown])

    def withheld(self) -> list[list[Entry]]:
        """What each request to forget took, the latest first. The application's come one at a time."""
        held = defaultdict(list)
        for versions in self.snapshot.contents.memories.values():
            if (entry := versions[-1]).withheld and self.history(entry.id):
                held[entry.holds[-1].id if entry.holds else entry.id].append(entry)
        groups = (sorted(group, key=lambda entry: (entry.at, entry.seq)) for group in held.values())
        return sorted(groups, key=lambda group: -group[-1].at)

    def memories(self, filter: Filter, *, newest_first: bool = False) -> Iterator[Entry]:
        filter = replace(filter, origin=self.origin or filter.origin)
        return self.snapshot.in_order(filter, newest_first=newest_first)

    def search(self, typed: str, filter: Filter) -> list[Entry]:
        """Every memory with each of the words, or with a word that starts so. Case and accents aside."""
        wanted = [f" {word}" for word in words(typed)]

        def matches(text: str) -> bool:
            return all(map(f" {' '.join(words(text))}".__contains__, wanted)) if wanted else typed in text

        return [entry for entry in self.memories(filter, newest_first=True) if matches(entry.text)]

    def history(self, id: str) -> Versions:
        versions = self.snapshot.get(id)
        return tuple(filter(self.shows, versions)) if versions and self.shows(versions[-1]) else ()

    def exported(self, id: str) -> str:
        def own(m: Mention) -> Mention:  # a doubt names a fact, which may be the application's
            return m._replace(doubts=tuple(i for i in m.doubts if self.history(i) == self.snapshot.get(i)))

        kept = (replace(v, mentions=v.mentions and tuple(map(own, v.mentions))) for v in self.history(id))
        return transfer.as_line(tuple(kept), self.scope)

    def find(self, id: str) -> tuple[Entry, str]:
        """A memory, or the one that tells a fact, and the words that the id names."""
        fact, versions = self.snapshot.profile.facts.get(id), self.history(id)
        if fact and self.history(fact.shown.entry.id) and (versions or not self.snapshot.get(id)):
            return versions[-1] if versions else fact.shown.entry, fact.shown.text
        if versions:
            return versions[-1], versions[-1].text
        raise MemoryNotFoundError(id)

    def explain(self, message: str, budget: int, zone: tzinfo | None) -> Explanation:
        return self.store.explain(message, scope=self.scope, origin=self.origin, budget=budget, timezone=zone)

    def add(self, text: str, kind: FactKind) -> None:
        facts.add(self.engine, self.address, self._safe(text), kind)

    def may_correct(self, entry: Entry) -> bool:
        """A user who could reword a reply could make the assistant seem to have promised anything."""
        return not entry.withheld and not (self.origin and entry.voice == "assistant")

    def correct(self, id: str, text: str) -> None:
        entry, _ = self.find(id)
        if not self.may_correct(entry):
            raise InvalidInputError("It cannot be reworded.")
        self.store.update(id, scope=self.scope, text=self._safe(text) if entry.origin == "chat" else text)

    def end(self, id: str) -> None:
        self.engine.commit(
            self.address,
            lambda now: facts.ending(fact, now.now) if (fact := now.profile.facts.get(id)) else [],
        )

    def _safe(self, text: str) -> str:
        return without_secrets(self.engine, [Said("user", text)])[0].text
