"""How new words stand to what is known: they repeat a fact, end one, cast doubt on one, or are a new one.

The verdicts are stored with the memories, so every worker sees the same profile and needs no model for it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from heapq import nlargest
from itertools import islice
from operator import attrgetter
from typing import Any, Final

from tiered_memory.entry import Entry, Stale, Vectors, digest
from tiered_memory.profile.echoes import is_repeated, values_of
from tiered_memory.profile.known import Known, Telling, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import SURE, Comparison, Reader
from tiered_memory.reading.subjects import FEW, VITAL
from tiered_memory.text.terms import terms_of, words

SAME: Final = 0.9
ENDS: Final = 0.65
DOUBTS: Final = 0.08
_CLEAR: Final = 0.75  # a statement that was read with less confidence is often a scrap, and compares badly
_BEYOND_DOUBT: Final = 0.9
_ALIKE: Final = 0.35  # the least chance that two facts have one subject, for any but the nearest to count
_RECENT: Final = 100  # facts on a subject or with a word, among which the rivals are chosen
_RIVALS: Final = {"fact": 3, "instruction": 5, "withdrawal": 30, "session_rule": 0}
_ORDER: Final = attrgetter("order")


def ending(old: Telling, since: int, by: Telling | None = None) -> Stale:
    """The mark goes on the old words, so that it outlasts whatever ended them."""
    if by is None:
        return Stale(*old.span, since)
    kept = tuple(sorted(terms_of(old.text) & terms_of(by.text)))
    return Stale(*old.span, since, by.fact, by.entry.id, kept)


class Changes:
    """Takes new mentions into a draft of the profile, oldest first. `entries` has all that they change."""

    def __init__(self, profile: Profile, reader: Reader, vector_of: Callable[[Telling], Vectors]) -> None:
        self.entries: dict[str, Entry] = {}
        self._profile, self._reader, self._vector_of = profile, reader, vector_of

    def add(self, new: Telling) -> None:
        """As a further mention of a fact that is known, or else as a new one."""
        source = self._profile.chat.get(new.entry.source or "")
        siblings = list(tellings_in(source)) if source else []
        if twin := next((told for told in siblings if self._restates(told, new)), None):
            return self._join(new, twin)
        verdicts = self._verdicts(new, apart={told.fact for told in siblings})
        if same := [rival for rival, verdict in verdicts.items() if _is_same(rival, new, verdict)]:
            twin = max(same, key=lambda rival: (rival.fact == new.fact, verdicts[rival].repeats))
            self._join(new := new.but(fact=twin.fact), twin)
        elif not new.ended and any(rival.fact == new.fact for rival in verdicts):
            self.keep(new := new.but(fact=digest(new.fact, new.entry.id)))  # a correction has its id now
        else:
            self.keep(new)
        for rival, verdict in verdicts.items():
            if rival not in same and rival.fact != new.fact:
                self._follow(rival, new, verdict)

    def correct(self, new: Telling) -> None:
        """A note under a fact's id. It ends the fact's other words, unless it only pins or promotes them."""
        self.keep(new)
        others = [t for t in self._profile.facts[new.fact].standing() if t.entry.id != new.entry.id]
        if all(words(told.text) != words(new.text) for told in others):
            for told in others:
                self.end(told, ending(told, max(told.at, new.at), new))
            for rival, verdict in self._verdicts(new, apart={new.fact}).items():
                self._follow(rival, new, verdict)

    def reconsider(self, old: Telling) -> None:
        """Words that hold again may still yield to something else that was said after them."""
        for rival, verdict in self._verdicts(old, apart={old.fact}).items():
            if rival.order > old.order:
                self._follow(rival, old, verdict)

    def keep(self, new: Telling) -> None:
        """In the place of any mention of the same words."""
        others = (m for m in self.latest(new.entry).mentions or () if m.said[:2] != new.span)
        self.put(new.entry, mentions=tuple(sorted((*others, new.mention))))

    def end(self, told: Telling, mark: Stale) -> None:
        mark = mark._replace(start=told.said.start, end=told.said.end)
        self.put(told.entry, stale=(*self.latest(told.entry).stale, mark))

    def latest(self, entry: Entry) -> Entry:
        return self.entries.get(entry.id, entry)

    def put(self, entry: Entry, **fields: Any) -> None:
        before = self.latest(entry)
        self.entries[entry.id] = after = replace(before, **fields)
        self._profile.put((before,), (after,))

    def _join(self, new: Telling, twin: Telling) -> None:
        """Words that arrive late bring back nothing that has ended since, and a model's prolong nothing."""
        self.keep(new.but(fact=twin.fact, until=(twin if new.entry.by_model else new).mention.until))
        if twin.ended:
            self.end(new, twin.ended)

    def _follow(self, one: Telling, other: Telling, verdict: Comparison) -> None:
        old, new = sorted((one, other), key=_ORDER)
        [new] = (told for told in tellings_in(self.latest(new.entry)) if told.span == new.span)
        if _surely_ends(old, new, verdict):
            for told in self._profile.facts[old.fact].standing():
                if told.order < new.order and not told.is_the_applications:
                    self.end(told, ending(told, new.at, new))
        elif _may_end(old, new, verdict) and old.fact not in new.mention.doubts:
            self.keep(new.but(doubts=(*new.mention.doubts, old.fact)))

    def _restates(self, told: Telling, learned: Telling) -> bool:
        """A model learned it from these words or their neighbours, so less proof will do."""
        is_plain = is_repeated(values_of(told), terms_of(learned.text))
        return is_plain or self._reader.compare(told.text, learned.text).repeats >= SURE

    def _verdicts(self, new: Telling, apart: set[str]) -> dict[Telling, Comparison]:
        """For each rival, by its latest words that had not ended when the new ones were said."""
        verdicts, own = {}, words(new.text)
        for fact in self._rivals(new):
            standing = [told for told in fact.standing(new.at) if told.entry.id != new.entry.id]
            if standing and fact.id not in apart:
                rival = max(standing, key=lambda t: (words(t.text) == own, not t.entry.by_model, t.order))
                old, later = sorted((rival, new), key=_ORDER)
                is_copy = words(rival.text) == own
                verdicts[rival] = Comparison(0, 1) if is_copy else self._reader.compare(old.text, later.text)
        return verdicts

    def _rivals(self, new: Telling) -> Iterable[Known]:
        """The few facts that it may bear on, however many there are."""
        facts, chat = self._profile.facts, self._profile.chat
        ids: Iterable[str] = reversed(facts)
        if new.is_the_applications:  # which settles its own notes by their ids
            ids = (told.fact for entry in reversed(chat.values()) for told in tellings_in(entry))
        near = list(islice((facts[id] for id in ids if _may_bear_on(new, facts[id])), _RECENT))

        def nearness(fact: Known) -> float:
            return float(self._vector_of(fact.shown) @ self._vector_of(new)) + _overlap(fact.shown, new) / 10

        nearest = nlargest(_RIVALS[new.said.kind], near, key=nearness)
        # Where a subject has changed often, the latest value is the one that counts.
        alike = (fact for fact in near if fact.shown.subject == new.subject and fact.shown.order < new.order)
        latest = nlargest(bool(nearest), alike, key=lambda fact: fact.shown.order)
        own = [facts[new.fact]] if new.fact in facts and not new.is_the_applications else []
        further = [fact for fact in (*nearest[1:], *latest) if _is_worth_comparing(fact.shown, new)]
        return dict.fromkeys([*nearest[:1], *further, *own])


def _may_bear_on(new: Telling, fact: Known) -> bool:
    """One person's two instructions, or two facts with a subject or a key word in common."""
    old = fact.shown
    if new.said.kind == "fact":
        is_alike = fact.kind == "fact" and not (
            old.subjects.isdisjoint(new.subjects) and old.keys.isdisjoint(new.keys)
        )
    else:
        is_in_force = fact.kind == "session_rule" and old.entry.session == new.entry.session
        is_alike = (fact.kind == "instruction" or is_in_force) and fact.is_sure
    if not is_alike or old.person != new.person or fact.id == new.fact or not old.entry.mentions:
        return False
    return (fact.until is None or new.at < fact.until) and bool(fact.standing(new.at))


def _is_worth_comparing(old: Telling, new: Telling) -> bool:
    """Each comparison is a pass of the model. Few but the nearest come to anything, and those are alike."""
    is_sure = min(old.said.confidence, new.said.confidence) >= SURE
    return words(old.text) == words(new.text) or (
        is_sure and (new.said.kind != "fact" or _overlap(old, new) >= _ALIKE)
    )


def _overlap(one: Telling, other: Telling) -> float:
    return sum(p * q for ours, p in one.said.subjects for theirs, q in other.said.subjects if ours == theirs)


def _is_same(old: Telling, new: Telling, verdict: Comparison) -> bool:
    """What the application stored stays apart, so that nothing done to a chat's fact can touch it."""
    numbers = [{word for word in words(telling.text) if not word.isalpha()} for telling in (old, new)]
    is_apart = old.is_the_applications or new.is_the_applications or old.said.kind != new.said.kind
    return verdict.repeats >= SAME and not is_apart and (numbers[0] == numbers[1] or not all(numbers))


def _may_end(old: Telling, new: Telling, verdict: Comparison) -> bool:
    """Each doubt costs a line in every block that has the old value, so a slight one needs a likely case."""
    is_likely = old.subject in FEW | VITAL and min(old.said.confidence, new.said.confidence) >= _CLEAR
    return verdict.replaces >= (DOUBTS if is_likely else SURE)


def _surely_ends(old: Telling, new: Telling, verdict: Comparison) -> bool:
    least, bar = (SURE, SURE) if new.said.kind == "withdrawal" else (_CLEAR, ENDS)
    if old.is_the_applications or new.is_the_applications or new.said.confidence < least:
        return False
    if old.said.kind != "fact":  # two instructions that clash cannot both be followed
        return verdict.replaces >= bar
    if old.said.confidence < _CLEAR and verdict.replaces < _BEYOND_DOUBT:
        return False
    if old.mention.until is None and new.mention.until is not None:  # a trip is no move
        return False
    if old.subject in VITAL and any(value.terms & terms_of(new.text) for value in values_of(old)):
        return verdict.replaces >= ENDS
    if old.subject in VITAL and old.mention.until is None:  # the user must name what has ended
        return False
    return verdict.replaces >= (ENDS if old.subject in FEW else _BEYOND_DOUBT)
