"""Keeping near-repeats from crowding out other memories.

"Likes tea" is close to "likes coffee", so vectors only find suspects. The form of their words decides.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from typing import Literal, TypeAlias

import regex

from tiered_memory.entry import Vectors
from tiered_memory.recall.match import Identity, Match
from tiered_memory.records import Tier
from tiered_memory.text.terms import names, terms_of, words

# The matches whose vectors are close to one's own, by distance: 0 is identical and 1 is chance.
Lookalikes: TypeAlias = Mapping[Match, float]
# "Similar" is perhaps a rewording and perhaps another value. "Same" is in the very same words.
Likeness: TypeAlias = Literal["different", "similar", "reworded", "same"]

_ALIKE, _VERY_ALIKE, _ALL_BUT_SAME = 0.3, 0.18, 0.06
_UNSEEN = 0.001  # a distance so small that the embedder cannot have read the words that differ
_MOST_LOOKALIKES = 12  # the closest; bounds the work when a scope is all variations of one sentence
_MOST_REWORDINGS = 2
_REWORDING_SHARE = 0.6  # of its score, that a rewording of a better hit keeps
_CROWD = 3  # with this many lookalikes, a memory is one of many rewordings
_SMALL_EDIT = 3  # words
_MARK = regex.compile(r"-?\d+|[\p{S}#%]")


class _Claim:
    def __init__(self, match: Match) -> None:
        self.text = match.excerpt
        self.words, self.marks = words(self.text), _MARK.findall(self.text)  # its numbers and symbols
        self.rest = match.entry.text * (len(match.entry.spans) > 1 and not match.is_fact)  # if it is a part

    def names_more_than(self, other: "_Claim") -> bool:
        return bool(names(self.text) - terms_of(other.text))

    def likeness(self, other: "_Claim", distance: float, *, is_crowded: bool) -> Likeness:
        if self.marks != other.marks:
            return "different"
        if self.words == other.words:
            return "same" if self.rest == other.rest else "similar"
        if self.names_more_than(other) and other.names_more_than(self):
            return "different"
        shared = sum(run.size for run in SequenceMatcher(None, self.words, other.words).get_matching_blocks())
        edited = max(len(self.words), len(other.words)) - shared
        # A small edit, such as "not" or another day, is as likely to be the whole point. So is another order.
        if edited <= _SMALL_EDIT or sorted(self.words) == sorted(other.words):
            if not is_crowded or distance <= _UNSEEN:
                return "different"
            return "reworded" if distance <= _ALL_BUT_SAME and not self.rest + other.rest else "similar"
        return "reworded" if _UNSEEN < distance <= _VERY_ALIKE and not self.rest + other.rest else "similar"


def lookalikes(matches: list[Match], vectors: Vectors, baseline: float) -> dict[Match, dict[Match, float]]:
    """`baseline` is the cosine of unrelated texts."""
    distances = (1 - vectors.dot(vectors.T)) / max(1 - baseline, 0.01)
    ours, theirs = (distances <= _ALIKE).nonzero()
    found: dict[Match, dict[Match, float]] = {}
    for i, j in zip(ours.tolist(), theirs.tolist(), strict=True):
        if matches[i].entry is not matches[j].entry:
            found.setdefault(matches[i], {})[matches[j]] = distances.item(i, j)
    return found


class Repeats:
    """Of memories in the same words, one is kept. A rewording may say more, so it only moves down."""

    def __init__(self, answers: Callable[[Match], str | None]) -> None:
        """`answers` gives the question that a match is a brief answer to."""
        self._answers, self._claim = answers, cache(_Claim)
        self._shares: dict[Identity, float] = {}  # of its score, that each memory keeps once it is judged

    def is_dropped(self, match: Match) -> bool:
        return self._shares.get(match.identity) == 0

    def thinned(self, candidates: Iterable[tuple[Match, Lookalikes]]) -> Iterator[Match]:
        waiting: list[tuple[float, int, Match]] = []
        for place, (match, alike) in enumerate(candidates):
            while waiting and waiting[0][2].score >= match.score:
                yield heapq.heappop(waiting)[2]
            match = match if match.identity in self._shares else self._judged(match, alike)
            if (share := self._shares[match.identity]) == 1:
                yield match
            elif share:
                heapq.heappush(
                    waiting, (-share * match.score, place, replace(match, score=share * match.score))
                )
        yield from (match for _, _, match in sorted(waiting))

    def _judged(self, match: Match, alike: Lookalikes) -> Match:
        """The match, or the one in the same words that takes its place."""
        if not alike:
            self._shares[match.identity] = 1
            return match
        near = sorted((other for other in alike if self._may_repeat(match, other)), key=alike.__getitem__)
        is_crowded = len({other.identity for other in near}) >= _CROWD
        twins = {
            other: self._claim(match).likeness(self._claim(other), alike[other], is_crowded=is_crowded)
            for other in near[:_MOST_LOOKALIKES]
        }
        same = [match, *(twin for twin in twins if twins[twin] == "same")]
        shown = [*{twin.identity: twins[twin] for twin in twins if self._shares.get(twin.identity)}.values()]
        is_said = any(t.identity in self._shares for t in same) or shown.count("reworded") >= _MOST_REWORDINGS
        self._shares |= {twin.identity: 0 for twin in same if twin.identity not in self._shares}
        if is_said:
            return match
        winner = max(same, key=_precedence)
        self._shares[winner.identity] = _REWORDING_SHARE if set(shown) - {"different"} else 1
        return winner if winner is match else replace(winner, score=match.score)

    def _may_repeat(self, a: Match, b: Match) -> bool:
        """Episodes of different days or speakers are different events, whatever their words."""
        speakers = {a.entry.speaker, b.entry.speaker}
        if a.shared != b.shared or _is_note(a) or _is_note(b):
            return a.shared == b.shared and len(speakers - {None}) <= 1
        is_one_event = len(speakers) == 1 and (a.day == b.day or (a.is_fact and b.is_fact))
        return is_one_event and self._answers(a) == self._answers(b)


def _is_note(match: Match) -> bool:
    return match.entry.tier is not Tier.EPISODIC


def _precedence(match: Match) -> tuple[bool, int, int, int]:
    """A note beats a turn, a reinforced procedure beats another, and new beats old."""
    entry = match.entry
    return _is_note(match), entry.reinforcements * (entry.tier is Tier.PROCEDURAL), entry.at, entry.seq
