"""What is known of the people in one scope: their facts, what replaced what, and their instructions."""

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar, cast

import numpy as np

from tiered_memory.entry import FOREVER, Entry, Vectors
from tiered_memory.facts import changes
from tiered_memory.facts.classifiers import Classifiers, classifiers
from tiered_memory.facts.instructions import Rules, is_instruction
from tiered_memory.facts.noticing import FACT, INSTRUCTION, SURE, WITHDRAWAL
from tiered_memory.facts.requests import Request, read_request
from tiered_memory.facts.sentences import LONGEST
from tiered_memory.facts.table import Known, Table, fact_id
from tiered_memory.models.embedder import Embedder
from tiered_memory.records import Tier

__all__ = ["Bearing", "Known", "Listed", "Profile", "fact_id"]

T = TypeVar("T")

_MOST_NEWER = 2
_CROWD = 3
_CONFLICTING = 0.8  # two homes, or two employers, with no word of a change
_CONSIDERED = 8  # later facts that are weighed as an older one's successor
_SAME_SUBJECT = 0.8  # the least overlap of facets, so that "we moved to Postgres" is no new home


class Bearing(NamedTuple):
    fact: Known
    cosine: float
    subject: float  # 0 if its facets are those that the request needs only as often as chance would have it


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
        self._successors: dict[Known, list[tuple[Known, float]]] = {}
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
                if (vector := self._vector(fact) if vector is None else vector) is not None:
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

    def bearing_on(self, request: Request, limit: int = 64) -> list[Bearing]:
        """The noticed facts nearest to a request, then the application's nearest memories."""
        models = self._models
        found = (
            table.search(request.vector, request.facets, models, limit)
            for table in (self._said, self._stored)
            if table
        )
        return [
            Bearing(*row)
            for facts, vectors, cosines, _ in found
            for row in zip(
                facts, cosines.tolist(), models.lift(vectors, request.facets).tolist(), strict=True
            )
            if not row[0].noticed or self._stands(row[0])
        ]

    def successors(self, fact: Known, at: int, least: float) -> list[Known]:
        """Later facts of the same speaker, each at least this likely to replace this one, likeliest first."""
        if fact.kind != FACT:
            return []
        if fact not in self._successors:
            self._successors[fact] = self._find_successors(fact)
        found = (later for later, chance in self._successors[fact] if later.at <= at and chance >= least)
        return list(islice(found, _MOST_NEWER))

    def rivals(self, fact: Known, at: int = FOREVER) -> list[Known]:
        """The latest successors whose words give another value for what people mostly have one of."""
        mentions = _noted(fact, changes.claim).mentions if fact.kind == FACT else ()
        found = {new.fact for mention in mentions for new in self._other_values(fact, *mention)}
        return sorted((later for later in found if later.at <= at), key=lambda f: f.order)[-_MOST_NEWER:]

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

    @property
    def _models(self) -> Classifiers:
        return classifiers(self._embedder, fit=self._has_chat)

    def _vector(self, fact: Known) -> Vectors | None:
        tables = (self._said, self._rules.table) if fact.noticed else (self._stored,)
        return next((vector for table in tables if (vector := table.vector(fact.id)) is not None), None)

    def _stands(self, fact: Known) -> bool:
        return not self._rules.in_role_play(fact)

    def _corrected(self, fact: Known) -> Known:
        correction = self._stored.get(fact.id)
        if correction is None:
            return fact
        return correction if correction.entry.by_model else replace(correction, kind=fact.kind)

    def _find_successors(self, fact: Known) -> list[tuple[Known, float]]:
        vector, models = self._vector(fact), self._models
        if vector is None:
            return []
        facets = models.facets(vector[None])[0]
        odds: dict[Known, float] = {}
        for table in filter(None, (self._said, self._stored)):
            found = table.search(vector, facets, models, 3 * _CONSIDERED, since=fact.at + (not fact.noticed))
            following = (row for row, later in enumerate(found.facts) if self._may_follow(fact, later))
            if rows := list(islice(following, _CONSIDERED)):
                later = [found.facts[row] for row in rows]
                changed = np.array([_is_change(found.facts[row], found.vectors[row], models) for row in rows])
                chances = models.replaces(found.vectors[rows], vector, found.overlaps[rows], changed)
                chances *= np.minimum([0.99 * one.confidence / SURE for one in later], 0.99)
                odds.update(zip(later, (chances / (1 - chances)).tolist(), strict=True))
        # Where many later facts are about as alike, the subject is one that recurs, and not one that changed.
        crowd = 1 + _CROWD * sum(sorted(odds.values())[:-_MOST_NEWER])
        successors = {later: odd / (odd + crowd) for later, odd in odds.items()}
        if (claim := _noted(fact, changes.claim)).mentions:
            alike = [later for later in odds if changes.conflict(claim, _noted(later, changes.claim))]
            for rival in (*alike, *self.rivals(fact)):
                successors[rival] = max(successors.get(rival, 0), _CONFLICTING)
        if sure := self.replaced_by(fact):
            successors[sure] = 1.0
        return sorted(successors.items(), key=lambda pair: (pair[1], pair[0].order), reverse=True)

    def _may_follow(self, fact: Known, later: Known) -> bool:
        # The application's memories have no speaker, and are about the user.
        same_speaker = (fact.speaker or "user") == (later.speaker or "user")
        is_later = later.order > fact.order and later.entry.id != fact.entry.id
        return same_speaker and is_later and later.kind == FACT and self._stands(later)

    @functools.cached_property
    def _values(self) -> dict[tuple[str | None, str], list[_Value]]:
        """For each speaker and subject, the statements that give it a value, in order."""
        found: dict[tuple[str | None, str], list[_Value]] = {}
        for fact in sorted(self._said, key=lambda fact: fact.order):
            if fact.confidence >= SURE and self._stands(fact):
                claim = _noted(fact, changes.claim)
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
        for subject, old in _noted(fact, changes.claim).holds:
            for later, _, is_change in self._other_values(fact, subject, old):
                if is_change and (subject != "home" or self._same_subject(fact, later)):
                    found.append(later)
                    break
        return min(found, key=lambda later: later.order, default=None)

    def _same_subject(self, fact: Known, later: Known) -> bool:
        facets = self._models.facets(np.array([self._vector(fact), self._vector(later)]))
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


def _noted(fact: Known, work: Callable[[str], T]) -> T:
    if work not in fact.notes:
        fact.notes[work] = work(fact.text[:LONGEST])
    return cast(T, fact.notes[work])


def _is_change(fact: Known, vector: Vectors, models: Classifiers) -> float:
    if models not in fact.notes:
        fact.notes[models] = models.classify("change", fact.text[:LONGEST], vector)["yes"]
    return cast(float, fact.notes[models])
