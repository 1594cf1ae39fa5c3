"""Keeping near-repeats from crowding out other memories.

"Likes tea" is close to "likes coffee", so vectors only find suspects. Their words decide.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from enum import IntEnum
from typing import TypeAlias

import regex

from tiered_memory.entry import Vectors
from tiered_memory.recall.match import Identity, Match
from tiered_memory.records import Tier
from tiered_memory.text import english
from tiered_memory.text.passages import is_name
from tiered_memory.text.terms import names, stems, terms, words
from tiered_memory.threads import once

# The matches whose vectors are close to one's own, by distance: 0 is identical and 1 is chance.
Lookalikes: TypeAlias = Mapping[Match, float]
# The distances that weights.json gives under "repeats".
Limits: TypeAlias = Mapping[str, float]

_MOST_LOOKALIKES = 12  # the closest; bounds the work when a scope is all variations of one sentence
_MOST_REWORDINGS = 2
_REWORDING_SHARE = 0.6  # of its score, that a rewording of a better hit keeps
_CROWD = 3  # with this many lookalikes, a memory is one of many rewordings
_ROOT = 6  # letters, so that "allergy" and "allergic" agree
_SHORT = 3  # roots
_UNSEEN = 0.001  # a distance so small that the embedder cannot have read the words that differ
_SYMBOL = regex.compile(r"[\p{S}#%]|-(?=\d)")


class Likeness(IntEnum):
    DIFFERENT = 0
    SIMILAR = 1  # perhaps a rewording, perhaps another value
    REWORDED = 2
    SAME = 3  # in the same words, give or take filler


class Claim:
    """`whole` is the text of a long memory, which is not compared word by word beyond this passage."""

    def __init__(self, text: str, speaker: str | None = None, whole: str | None = None) -> None:
        self.text, self.whole, self._speaker, self._found = text, whole, speaker, words(text)
        # Its numbers, negations and symbols. Most lookalikes differ in these, so the rest is put off.
        self.marks = [
            "not" if word in ("t", "cannot") else word
            for word in self._found
            if word in english.CONTRASTS or (not word.isalpha() and any(map(str.isdigit, word)))
        ] + _SYMBOL.findall(text)

    @once
    def words(self) -> list[str]:
        return ["like" if w in english.LIKING else w for w in self._found if w not in english.FILLER]

    @once
    def roots(self) -> frozenset[str]:
        named = words(self._speaker or "") if is_name(self._speaker) else []
        roots = {stem[:_ROOT] if stem.isalpha() else stem for stem in stems(self.words + named)}
        return frozenset(roots | english.STOP_WORDS.intersection(self.words))

    def likeness(self, other: "Claim", distance: float, limits: Limits, *, crowded: bool) -> Likeness:
        """In a crowd, unlike words are taken for synonyms."""
        if self.text == other.text:
            return Likeness.SAME if self.whole == other.whole else Likeness.SIMILAR
        if self.marks != other.marks or (self._names_more_than(other) and other._names_more_than(self)):
            return Likeness.DIFFERENT
        ours, theirs = _differing(self.words, other.words)
        reordered = bool(ours) and sorted(ours) == sorted(theirs)
        if reordered and len(ours) > 2 and ours[1:-1] == theirs[1:-1]:  # "tea over coffee"
            return Likeness.DIFFERENT
        swapped = len(ours) <= 2 and len(theirs) <= 2 and _each_has_its_own(self.roots, other.roots)
        few_shared = 2 * len(self.roots & other.roots) < max(min(len(self.roots), len(other.roots)), 1)
        if few_shared or (swapped and not _UNSEEN < distance * (len(self.roots) + 1) <= limits["swap"]):
            return Likeness.SIMILAR if crowded and distance > _UNSEEN else Likeness.DIFFERENT
        if self.whole or other.whole or reordered:
            return Likeness.SIMILAR
        if self.roots == other.roots:
            return Likeness.SAME
        # One word moves a long sentence's vector too little to show whether it is a synonym.
        doubtful = (swapped and len(self.roots) > _SHORT) or not (self.text + other.text).isascii()
        sure = _UNSEEN < distance <= limits["very_alike"] and not doubtful
        return Likeness.REWORDED if sure else Likeness.SIMILAR

    def _names_more_than(self, other: "Claim") -> bool:
        return bool(names(self.text) - terms(other.text, words(other.text)))


def lookalikes(
    matches: list[Match], vectors: Vectors, baseline: float, limits: Limits
) -> dict[Match, Lookalikes]:
    """`baseline` is the cosine of unrelated texts."""
    distances = (1 - vectors.dot(vectors.T)) / max(1 - baseline, 0.01)
    ours, theirs = (distances <= limits["alike"]).nonzero()
    found: dict[Match, dict[Match, float]] = {}
    for i, j in zip(ours.tolist(), theirs.tolist(), strict=True):
        if matches[i].entry is not matches[j].entry:
            found.setdefault(matches[i], {})[matches[j]] = distances.item(i, j)
    return dict(found)


class Repeats:
    """Of memories in the same words, one is kept. A rewording may say more, so it only moves down."""

    def __init__(self, limits: Limits, answers: Callable[[Match], str | None]) -> None:
        """`answers` gives the question that a match is a brief answer to."""
        self._limits, self._answers = limits, answers
        self._claims: dict[Match, Claim] = {}
        self._shown: set[Identity] = set()
        self._said: set[Identity] = set()  # shown, or the same as one that is

    def is_dropped(self, match: Match) -> bool:
        return match.identity in self._said and match.identity not in self._shown

    def thinned(self, candidates: Iterable[tuple[Match, Lookalikes]]) -> Iterator[Match]:
        waiting: list[tuple[float, int, Match]] = []
        for place, (match, alike) in enumerate(candidates):
            while waiting and waiting[0][2].score >= match.score:
                yield heapq.heappop(waiting)[2]
            is_waiting = any(match.entry is other.entry for _, _, other in waiting)
            now, later = (None, match) if is_waiting else self._judge(match, alike)
            if now:
                yield now
            if later:
                later = replace(later, score=_REWORDING_SHARE * match.score)
                heapq.heappush(waiting, (-later.score, place, later))
        yield from (match for _, _, match in sorted(waiting))

    def _judge(self, match: Match, alike: Lookalikes) -> tuple[Match | None, Match | None]:
        """What to show in this match's place, and what to show further down."""
        if match.identity in self._said:  # another part of a memory that has been judged
            return match if match.identity in self._shown else None, None
        twins = self._twins(match, alike) if alike else None
        if not twins:
            return self._show(match), None
        same = [match, *(twin for twin, likeness in twins.items() if likeness is Likeness.SAME)]
        earlier = list(
            {
                twin.identity: likeness for twin, likeness in twins.items() if twin.identity in self._shown
            }.values()
        )
        repeated = (
            any(twin.identity in self._said for twin in same)
            or earlier.count(Likeness.REWORDED) >= _MOST_REWORDINGS
        )
        self._said.update(twin.identity for twin in same)
        if repeated:
            return None, None
        winner = self._show(max(same, key=_precedence))
        if earlier:
            return None, winner
        # A turn gives its place to the memory that was distilled from it.
        note = next((twin for twin in twins if _is_note(twin) and twin.identity not in self._said), None)
        if note and not _is_note(winner):
            return replace(self._show(note), score=match.score), winner
        return winner if winner is match else replace(winner, score=match.score), None

    def _show(self, match: Match) -> Match:
        self._shown.add(match.identity)
        self._said.add(match.identity)
        return match

    def _twins(self, match: Match, alike: Lookalikes) -> dict[Match, Likeness]:
        limits = self._limits
        nearest = sorted(
            (other for other in alike if self._may_repeat(match, other, alike[other])), key=alike.__getitem__
        )
        if not nearest:
            return {}
        marks = self._claim(match).marks
        nearest = [other for other in nearest[:_MOST_LOOKALIKES] if self._claim(other).marks == marks]
        close = {other.identity for other in nearest if alike[other] <= limits["crowd_alike"]}
        twins = {}
        for other in nearest:
            crowded = len(close) >= _CROWD and other.identity in close
            if likeness := self._claim(match).likeness(
                self._claim(other), alike[other], limits, crowded=crowded
            ):
                twins[other] = likeness
        return twins

    def _may_repeat(self, a: Match, b: Match, distance: float) -> bool:
        """Episodes of different days or speakers are different events, whatever their words."""
        if a.shared != b.shared:
            return False
        if _is_note(a) or _is_note(b):
            return a.entry.speaker == b.entry.speaker or None in (a.entry.speaker, b.entry.speaker)
        return (
            distance <= self._limits["very_alike"]
            and a.entry.speaker == b.entry.speaker
            and (a.day == b.day or (a.is_fact and b.is_fact))
            and self._answers(a) == self._answers(b)
        )

    def _claim(self, match: Match) -> Claim:
        if match not in self._claims:
            entry = match.entry
            whole = entry.text if len(entry.spans) > 1 and not match.is_fact else None
            self._claims[match] = Claim(match.excerpt, entry.speaker, whole)
        return self._claims[match]


def _is_note(match: Match) -> bool:
    return match.entry.tier is not Tier.EPISODIC


def _precedence(match: Match) -> tuple[bool, int, int, int]:
    """A note beats a turn, a reinforced procedure beats another, and new beats old."""
    entry = match.entry
    return _is_note(match), entry.reinforcements * (entry.tier is Tier.PROCEDURAL), entry.at, entry.seq


def _each_has_its_own(a: Set[str], b: Set[str]) -> bool:
    return bool(a - b and b - a)


def _differing(a: list[str], b: list[str]) -> tuple[list[str], list[str]]:
    """What is left of each without the start and the end that they share."""
    for _ in range(2):
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return a, b
