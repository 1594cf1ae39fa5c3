"""How new words stand to what is known: they repeat a fact, end one, cast doubt on one, or are a new one.

The verdicts are stored with the memories, so every worker sees the same profile and needs no model for it.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta, timezone
from typing import Final

from tiered_memory.entry import (
    Entry,
    Mention,
    Stale,
    Statement,
    Vectors,
    Versions,
    digest,
    to_datetime,
    to_micros,
)
from tiered_memory.profile.echoes import is_repeated, values_of
from tiered_memory.profile.known import Known, Telling, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import SURE, Comparison, Reader
from tiered_memory.reading.subjects import VITAL
from tiered_memory.text.dates import end_of
from tiered_memory.text.terms import terms_of, words

SAME: Final = 0.9
ENDS: Final = 0.85
DOUBTS: Final = 0.08
_LIKELY: Final = 0.3  # a doubtful fact that plainly ends another is a fact after all
_ALIKE: Final = 0.1  # the least chance that two facts have one subject, for them to be compared
_RECENT: Final = 100  # facts on a subject or with a word, among which the rivals are chosen
_RIVALS: Final = {"fact": 3, "instruction": 5, "withdrawal": 30, "session_rule": 0}


def fact_id(person: str, text: str) -> str:
    """The same words are the same fact, even to workers that have not heard from each other."""
    return digest("fact", person, *words(text))


def mention_of(entry: Entry, said: Statement) -> Mention:
    """A statement of a message, as a fact that is new."""
    telling, until = Telling(entry, Mention(said, "")), None
    if said.days is not None and telling.subject != "allergy":
        told = to_datetime(entry.at).astimezone(timezone(timedelta(minutes=entry.offset)))
        until = to_micros(end_of(telling.text, told, said.days) or told + timedelta(days=said.days))
    return Mention(said, fact_id(telling.person, telling.text), until=until)


def ended(telling: Telling, since: int, by: Telling | None = None) -> Entry:
    """Its memory, marked. The mark is on the old words, so it outlasts whatever ended them."""
    stale = Stale(*telling.span, since)
    if by:
        kept = sorted(terms_of(telling.text) & terms_of(by.text))
        stale = stale._replace(by=by.mention.fact, cause=by.entry.id, kept=tuple(kept))
    return replace(telling.entry, stale=(*telling.entry.stale, stale))


def restored(telling: Telling, versions: Versions) -> Versions:
    """Its memory, with no end to the fact."""
    entry = versions[-1]
    mentions = entry.mentions and tuple(
        m._replace(until=None) if m.said == telling.said else m for m in entry.mentions
    )
    stale = tuple(each for each in entry.stale if each != telling.ended)
    return (*versions[:-1], replace(entry, mentions=mentions, stale=stale))


class Changes:
    """Takes in newly read memories, oldest first. `entries` has them, and the others that they change."""

    def __init__(self, profile: Profile, reader: Reader, vector_of: Callable[[Telling], Vectors]) -> None:
        self.entries: dict[str, Entry] = {}
        self._profile, self._reader, self._vector_of = profile, reader, vector_of
        self._filed: dict[tuple[str, bool, str], dict[str, None]] | None = None

    def add(self, entry: Entry, found: Iterable[Mention], *, continues: str | None = None) -> None:
        """`continues` is the fact that a note held before its words were changed."""
        mentions, ends, doubted = [], [], []
        for mention in found:
            new = Telling(entry, mention._replace(fact=continues or mention.fact))
            rivals = [] if continues else self._rivals(new)
            verdicts = {rival: self._compared(rival.shown, new) for rival in rivals}
            same = [rival for rival, verdict in verdicts.items() if _is_same(rival, new, verdict)]
            same.sort(key=lambda rival: -verdicts[rival].repeats)
            if same and not self._is_told(new):
                new = Telling(entry, mention._replace(fact=same[0].id))
            elif (continues or mention.noticed) and (held := self._profile.facts.get(new.mention.fact)):
                ends += [(old, new) for old in self._overruled(held, new)]
            doubts, is_sure = [], False
            for rival, verdict in verdicts.items():
                older, newer = sorted((rival.shown, new), key=lambda telling: telling.order)
                if rival in same or verdict.replaces < DOUBTS or _is_source(rival, new):
                    continue
                if _surely_ends(older, newer, verdict) and newer.said.confidence >= (
                    _LIKELY if rival.is_sure and newer is new and new.said.kind == "fact" else SURE
                ):
                    is_sure = True
                    ends += [(old, newer) for old in (rival.holding if newer is new else [new])]
                elif newer is new:
                    doubts.append(rival.id)
                else:
                    doubted.append((newer, new.mention.fact))
            said = new.said._replace(confidence=max(new.said.confidence, SURE * is_sure))
            mentions.append(new.mention._replace(said=said, doubts=tuple(doubts)))
        self.put(entry, replace(entry, mentions=(*mentions, *(entry.mentions or ()))))
        for old, new in ends:
            self.end(old, max(new.at, old.at), new)
        for newer, id in doubted:
            self._doubt(newer, id)

    def adopt(self, entry: Entry, said: Statement) -> Telling:
        """Words of a message that the reader did not mark, as a fact."""
        mention = mention_of(entry, said)
        mentions = tuple(sorted((*(entry.mentions or ()), mention)))
        self.put(entry, replace(entry, mentions=mentions))
        return Telling(self.entries[entry.id], mention)

    def end(self, old: Telling, since: int, by: Telling | None) -> None:
        old = Telling(self.entries.get(old.entry.id, old.entry), old.mention)
        if not old.ended:
            self.put(old.entry, ended(old, since, by))

    def _doubt(self, newer: Telling, id: str) -> None:
        entry = self.entries.get(newer.entry.id, newer.entry)
        mentions = (
            m._replace(doubts=(*m.doubts, id)) if m.said == newer.said else m for m in entry.mentions or ()
        )
        self.put(entry, replace(entry, mentions=tuple(mentions)))

    def put(self, before: Entry, entry: Entry) -> None:
        self._profile.put((before,), (entry,))
        self.entries[entry.id] = entry
        if self._filed is not None:
            self._file(self._profile.facts.get(mention.fact) for mention in entry.mentions or ())

    def _is_told(self, new: Telling) -> bool:
        """Whether a fact that still holds has been told in these very words."""
        held = self._profile.facts.get(new.mention.fact)
        return new.mention.noticed and held is not None and bool(held.holding)

    def _overruled(self, held: Known, new: Telling) -> list[Telling]:
        """A correction ends the other words of its fact, and so do the first words if they are said again."""
        if new.mention.noticed:
            is_contested = any(telling.is_corrected for telling in held.tellings)
            others = [telling for telling in held.holding if is_contested and telling.order < new.order]
        else:
            others = [t for t in held.tellings if not t.ended and t.entry.id != new.entry.id]
        if not new.mention.noticed and any(words(old.text) == words(new.text) for old in others):
            return []  # it is only pinned or promoted
        return [old for old in others if words(old.text) != words(new.text)]

    def _compared(self, one: Telling, other: Telling) -> Comparison:
        older, newer = sorted((one, other), key=lambda telling: telling.order)
        return self._reader.compare(older.text, newer.text)

    def _rivals(self, new: Telling) -> list[Known]:
        """The few facts that it may bear on: one person's, on its subject or with one of its key words."""
        if new.is_the_applications and not self._profile.chat:
            return []
        if self._filed is None:
            self._filed = defaultdict(dict)
            self._file(sorted((f for f in self._profile.facts.values() if f.holding), key=_order))
        shelves = [self._filed[shelf] for shelf in _shelves(new)]
        ids = dict.fromkeys(
            id for shelf in shelves for id, _ in zip(reversed(shelf), range(_RECENT), strict=False)
        )
        facts = [
            fact
            for id in ids
            if (fact := self._profile.facts.get(id))
            and fact.is_current(new.at)
            and id != new.mention.fact
            and fact.shown.entry.id != new.entry.id
            and not (fact.shown.is_the_applications and new.is_the_applications)
            and (fact.kind != "session_rule" or fact.shown.entry.session == new.entry.session)
        ]
        vector = self._vector_of(new)
        nearest = heapq.nlargest(
            _RIVALS[new.said.kind],
            facts,
            key=lambda fact: float(self._vector_of(fact.shown) @ vector) + _overlap(fact.shown, new) / 10,
        )
        # Where a subject has changed often, the latest value is the one that counts.
        latest = [
            fact for fact in facts if fact.shown.subject == new.subject and fact.shown.order < new.order
        ]
        source = self._profile.chat.get(new.entry.source or "")
        told = [
            self._profile.facts[telling.mention.fact] for telling in (tellings_in(source) if source else ())
        ]
        return list(dict.fromkeys([*told, *nearest, *heapq.nlargest(bool(nearest), latest, key=_order)]))

    def _file(self, facts: Iterable[Known | None]) -> None:
        assert self._filed is not None
        for fact in facts:
            if fact and fact.kind != "withdrawal" and (fact.is_sure or fact.kind == "fact"):
                for shelf in _shelves(fact.shown):
                    self._filed[shelf][fact.id] = None


def _order(fact: Known) -> tuple[int, int, int]:
    return fact.shown.order


def _shelves(telling: Telling) -> list[tuple[str, bool, str]]:
    said = telling.said
    names = [subject for subject, chance in said.subjects if chance >= _ALIKE] or ["other"]
    names += [f"={term}" for term in terms_of(" ".join((*said.keys, said.name)))]
    return (
        [(telling.person, True, name) for name in names]
        if said.kind == "fact"
        else [(telling.person, False, "")]
    )


def _overlap(one: Telling, other: Telling) -> float:
    return sum(p * q for ours, p in one.said.subjects for theirs, q in other.said.subjects if ours == theirs)


def _is_source(fact: Known, learned: Telling) -> bool:
    return any(telling.entry.id == learned.entry.source for telling in fact.tellings)


def _is_same(rival: Known, new: Telling, verdict: Comparison) -> bool:
    """What the application stored stays apart, so that nothing done to a chat's fact can touch it."""
    old = rival.shown
    if _is_source(rival, new):  # it was learned from these words or their neighbours, so less proof will do
        return verdict.repeats >= SURE or is_repeated(values_of(old), terms_of(new.text))
    numbers = [{word for word in words(telling.text) if not word.isalpha()} for telling in (old, new)]
    is_apart = old.is_the_applications or new.is_the_applications or old.said.kind != new.said.kind
    return verdict.repeats >= SAME and not is_apart and (numbers[0] == numbers[1] or not all(numbers))


def _surely_ends(old: Telling, new: Telling, verdict: Comparison) -> bool:
    if old.is_the_applications or new.is_the_applications:
        return False
    if old.said.kind != "fact":  # two instructions that clash cannot both be followed
        return verdict.replaces >= SURE
    if old.mention.until is None and new.mention.until is not None:
        return False
    if old.subject in VITAL and old.mention.until is None:  # the user must name what has ended
        found = terms_of(new.text)
        return verdict.replaces >= ENDS and any(value.terms & found for value in values_of(old))
    return verdict.replaces >= ENDS
