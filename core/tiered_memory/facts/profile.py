"""What is known of the people in one scope: their facts, what replaced what, and their instructions."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiered_memory.entry import FOREVER, Entry, Vectors
from tiered_memory.facts import changes
from tiered_memory.facts.classifiers import Classifiers, classifiers
from tiered_memory.facts.instructions import Rules, is_instruction
from tiered_memory.facts.noticing import FACT, INSTRUCTION, SURE, WITHDRAWAL
from tiered_memory.facts.requests import Request, read_request
from tiered_memory.facts.table import Found, Known, Table, fact_id
from tiered_memory.models.embedder import Embedder
from tiered_memory.records import Tier
from tiered_memory.threads import once

__all__ = ["Known", "Listed", "Profile", "fact_id"]

_MOST_RIVALS = 2
_CONSIDERED = 8  # later values of a subject that are compared with an older one
_SAME_SUBJECT = 0.8  # the least overlap of facets, so that "we moved to Postgres" is no new home


class _Value(NamedTuple):
    fact: Known
    words: str
    is_change: bool  # it says that this holds from now on


class Listed(NamedTuple):
    fact: Known
    replaces: Known | None


class Profile:
    """It never changes. `changed` neither embeds nor fits, so it may be called under a lock."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._said = Table()  # facts noticed in turns
        self._rules = Rules(Table())  # instructions noticed in turns, and their withdrawals
        self._stored = Table()  # the application's memories
        self._stored_rules: tuple[Known, ...] = ()  # those of them that are instructions
        # What has been worked out so far. Every message asks for much the same.
        self._replacements: dict[Known, Known | None] = {}

    def changed(self, puts: Iterable[Entry], removes: Iterable[str] = ()) -> "Profile":
        """`puts` are current versions. One that comes without vectors keeps those that are held for it."""
        tables = self._said, self._rules.table, self._stored
        facts: tuple[list[Known], ...] = [], [], []
        vectors: tuple[list[Vectors], ...] = [], [], []
        gone = {id for id in removes if self.within(id)}
        for entry in {entry.id: entry for entry in puts}.values():
            held = self.within(entry.id)
            if held and entry.id not in gone and _only_used(held[0].entry, entry):
                continue
            if held:
                gone.add(entry.id)
            for fact, vector in _known(entry):
                table = 2 if not fact.noticed else 0 if fact.kind == FACT else 1
                if (vector := self.vector(fact) if vector is None else vector) is not None:
                    facts[table].append(fact)
                    vectors[table].append(vector)
        if not gone and not any(facts):
            return self
        profile = Profile(self._embedder)
        profile._said, rules, profile._stored = (
            table.changed(new, own, gone) for table, new, own in zip(tables, facts, vectors, strict=True)
        )
        profile._rules = self._rules if rules is self._rules.table else Rules(rules)
        profile._stored_rules = (
            *(rule for rule in self._stored_rules if rule.id not in gone),
            *(fact for fact in facts[2] if fact.kind == INSTRUCTION),
        )
        return profile

    @property
    def nbytes(self) -> int:
        return self._said.nbytes + self._rules.table.nbytes + self._stored.nbytes

    def get(self, id: str) -> Known | None:
        """A fact by its id, or the application's correction of it."""
        original = self._said.get(id) or self._rules.table.get(id)
        return self._corrected(original) if original else self._stored.get(id)

    def within(self, entry_id: str) -> tuple[Known, ...]:
        """What is known from one memory."""
        return (
            *self._said.within(entry_id),
            *self._rules.table.within(entry_id),
            *self._stored.within(entry_id),
        )

    def read(self, text: str, vector: Vectors) -> Request:
        return read_request(text, vector, self._embedder, chat=self._has_chat)

    def nearest(self, request: Request, limit: int) -> Found:
        """So many of the noticed facts that are nearest to a request, and then of the application's."""
        parts = [table.search(request, self.models, limit) for table in (self._said, self._stored) if table]
        if not parts:
            nothing = np.empty((0, len(request.vector)), np.float32)
            return Found([], nothing, nothing[:, 0], self.models.facets(nothing))
        found = Found.joined(parts)
        if not self._rules.games:
            return found
        return found.only([row for row, f in enumerate(found.facts) if not f.noticed or self._stands(f)])

    def vector(self, fact: Known) -> Vectors | None:
        tables = (self._said, self._rules.table) if fact.noticed else (self._stored,)
        return next((vector for table in tables if (vector := table.vector(fact.id)) is not None), None)

    @property
    def models(self) -> Classifiers:
        return classifiers(self._embedder, fit=self._has_chat)

    def rivals(self, fact: Known, at: int = FOREVER) -> list[Known]:
        """The latest successors whose words give another value for what people mostly have one of."""
        mentions = fact.claim.mentions if fact.kind == FACT and self._said else ()
        found = {new.fact for mention in mentions for new in self._other_values(fact, *mention)}
        return sorted((later for later in found if later.at <= at), key=lambda f: f.order)[-_MOST_RIVALS:]

    def replaced_by(self, fact: Known, at: int = FOREVER) -> Known | None:
        """What had surely taken its place by then: a later statement, or the application's correction."""
        if not fact.noticed:
            return None
        if (correction := self._stored.get(fact.id)) and correction.entry.valid_from <= at:
            return correction
        if fact not in self._replacements:
            ended_by = self._replacement if fact.kind == FACT else self._rules.ended_by
            self._replacements[fact] = ended_by(fact)
        return later if (later := self._replacements[fact]) and later.at <= at else None

    def instructions(self, session: str | None, at: int = FOREVER) -> list[Known]:
        """Those in force in a session, newest first."""
        noticed = {rule.id: self._corrected(rule) for rule in self._rules.in_force(session, at)}
        stored = {rule.id: rule for rule in self._stored_rules if rule.entry.valid_from <= at}
        rules = (rule for rule in {**stored, **noticed}.values() if rule.kind != FACT)
        return sorted(rules, key=lambda rule: rule.order, reverse=True)

    def listing(self, now: int) -> list[Listed]:
        """The facts that still hold, and the standing instructions, oldest first."""
        listed = {
            fact.id: fact
            for fact in self._stored
            if fact.entry.pinned or fact.entry.tier is not Tier.PROCEDURAL
        }
        listed.update((rule.id, rule) for rule in self.instructions(None) if rule.kind == INSTRUCTION)
        replaces: dict[str, Known] = {}
        for fact in sorted((*self._said, *self._rules.table), key=lambda fact: fact.order):
            if fact.confidence >= SURE and fact.kind != WITHDRAWAL and self._stands(fact):
                if later := self.replaced_by(fact):
                    if later.text != fact.text:
                        replaces[later.id] = fact
                elif fact.kind == FACT:
                    listed[fact.id] = fact
        current = (fact for fact in listed.values() if (fact.entry.expires_at or FOREVER) > now)
        return [Listed(fact, replaces.get(fact.id)) for fact in sorted(current, key=lambda fact: fact.order)]

    @property
    def _has_chat(self) -> bool:
        return bool(self._said or self._rules.table)

    def _stands(self, fact: Known) -> bool:
        return not self._rules.in_role_play(fact)

    def _corrected(self, fact: Known) -> Known:
        correction = self._stored.get(fact.id)
        if correction is None:
            return fact
        return correction if correction.entry.by_model else replace(correction, kind=fact.kind)

    @once
    def _values(self) -> dict[tuple[str | None, str], list[_Value]]:
        """For each speaker and subject, the statements that give it a value, in order."""
        found: dict[tuple[str | None, str], list[_Value]] = {}
        for fact in sorted(self._said, key=lambda fact: fact.order):
            if fact.confidence >= SURE and self._stands(fact):
                claim = fact.claim
                for pair in claim.sets | claim.mentions:
                    value = _Value(fact, pair[1], is_change=pair in claim.sets)
                    found.setdefault((fact.speaker, pair[0]), []).append(value)
        return found

    def _other_values(self, fact: Known, subject: str, old: str) -> Iterator[_Value]:
        """The next few that its speaker gave."""
        values = self._values.get((fact.speaker or "user", subject), [])
        start = bisect_right(values, fact.order, key=lambda value: value.fact.order)
        return (new for new in values[start : start + _CONSIDERED] if changes.differs(old, new.words))

    def _replacement(self, fact: Known) -> Known | None:
        found = []
        for subject, old in fact.claim.holds:
            for later, _, is_change in self._other_values(fact, subject, old):
                if is_change and (subject != "home" or self._same_subject(fact, later)):
                    found.append(later)
                    break
        return min(found, key=lambda later: later.order, default=None)

    def _same_subject(self, fact: Known, later: Known) -> bool:
        facets = self.models.facets(np.array([self.vector(fact), self.vector(later)]))
        return float(facets[0] @ facets[1]) >= _SAME_SUBJECT if facets.any() else "live" in later.text


def _known(entry: Entry) -> Iterator[tuple[Known, Vectors | None]]:
    """What a memory adds to a profile, with its vector if the entry has one."""
    if entry.withheld:
        return
    if entry.pinned or entry.tier in (Tier.SEMANTIC, Tier.PROCEDURAL):
        kind = INSTRUCTION if is_instruction(entry) else FACT
        if not entry.stale and (kind == INSTRUCTION or entry.pinned or entry.tier is Tier.SEMANTIC):
            fact = Known(entry.id, _bare(entry), (0, len(entry.text)), kind, 1.0, noticed=False)
            yield fact, None if entry.vectors is None else entry.vectors[0]
    elif entry.statements and not entry.by_model:
        bare = _bare(entry)
        for row, (start, end, kind, confidence) in enumerate(entry.statements):
            if not any(stale.start < end and start < stale.end for stale in entry.stale):
                id = fact_id(entry.id, entry.text[start:end])
                fact = Known(id, bare, (start, end), kind, confidence, noticed=True)
                yield fact, None if entry.statement_vectors is None else entry.statement_vectors[row]


def _bare(entry: Entry) -> Entry:
    is_bare = entry.vectors is None and entry.statement_vectors is None
    return entry if is_bare else replace(entry, vectors=None, statement_vectors=None)


def _only_used(old: Entry, new: Entry) -> bool:
    """Every recall counts a use, which is no reason to build a new profile."""
    counted = replace(old, accessed_at=new.accessed_at, access_count=new.access_count)
    return new.vectors is None and new.statement_vectors is None and counted == new
