"""Near-repeats. A cosine finds the suspects, but only words can tell "likes tea" from "likes coffee"."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tiered_memory.entry import Entry
from tiered_memory.recall import english, weights
from tiered_memory.recall.candidates import Lookalikes
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.match import Match
from tiered_memory.recall.passages import is_name
from tiered_memory.recall.terms import names, stems, words
from tiered_memory.records import Tier

_ROOT = 6  # letters, so that "allergy" and "allergic" agree
_MOST_LOOKALIKES = 12  # the closest; bounds the work when a scope is all variations of one sentence


def without_repeats(candidates: Iterable[tuple[Match, Lookalikes]]) -> Iterator[Match]:
    """Of memories in the same words, one is kept. A rewording may say more, so it only moves down."""
    claim = _Claims().__getitem__
    waiting: list[tuple[float, int, Match]] = []
    shown: set[Match] = set()
    said: set[Match] = set()
    for place, (candidate, lookalikes) in enumerate(candidates):
        while waiting and -waiting[0][0] >= candidate.score:
            score, _, rewording = heapq.heappop(waiting)
            yield replace(rewording, score=-score)
        if candidate in said:
            continue
        winner, score, earlier = candidate, candidate.score, []
        if lookalikes:
            closest = sorted(lookalikes, key=lookalikes.__getitem__)[:_MOST_LOOKALIKES]
            twins = [
                other
                for other in closest
                if _same_occasion(candidate.entry, other.entry, lookalikes[other])
                and claim(candidate).resembles(claim(other), lookalikes[other])
            ]
            same = [candidate, *(other for other in twins if claim(other).roots == claim(candidate).roots)]
            repeated = not said.isdisjoint(same)
            said.update(same)
            earlier = [lookalikes[other] for other in twins if other in shown]
            if repeated or sum(distance <= weights.VERY_ALIKE for distance in earlier) >= 2:
                continue
            winner = max(same, key=_precedence)
            # A turn gives its place to the fact distilled from it, and comes back as a rewording.
            facts = [other for other in twins if _is_fact(other) and other not in said]
            if facts and not earlier and not _is_fact(winner):
                said.add(facts[0])
                shown.add(facts[0])
                earlier = [lookalikes[facts[0]]]
                yield replace(facts[0], score=score)
        shown.add(winner)
        said.add(winner)
        if earlier:
            heapq.heappush(waiting, (-weights.REPEAT_SHARE * score, place, winner))
        else:
            yield winner if winner is candidate else replace(winner, score=score)
    for score, _, rewording in sorted(waiting):
        yield replace(rewording, score=-score)


@dataclass(frozen=True, slots=True)
class _Claim:
    text: str
    words: list[str]
    roots: frozenset[str]

    @classmethod
    def of(cls, candidate: Match) -> "_Claim":
        entry = candidate.entry
        text = entry.text[slice(*candidate.span)]
        found = [
            "like" if word in english.LIKING else word for word in words(text) if word not in english.FILLER
        ]
        speaker = words(entry.speaker or "") if is_name(entry.speaker) else []
        roots = {stem[:_ROOT] if stem.isalpha() else stem for stem in stems(found + speaker)}
        # What a long memory says beyond this passage is unknown, so it matches only its own text.
        return cls(text, found, frozenset(roots if len(entry.spans) == 1 else {*roots, entry.text}))

    def resembles(self, other: "_Claim", distance: float) -> bool:
        """Whether the two probably say the same. Their numbers and negations are known to agree."""
        if 2 * len(self.roots & other.roots) < min(len(self.roots), len(other.roots)):
            return False
        ours, theirs = _differing(self.words, other.words)
        if not (ours or theirs):
            return bool(self.words) or self.text == other.text
        if len(ours) > 2 and sorted(ours) == sorted(theirs):  # "tea over coffee" and "coffee over tea"
            return False
        swapped = (
            len(ours) <= 2 and len(theirs) <= 2 and self.roots - other.roots and other.roots - self.roots
        )
        if swapped and distance * (len(self.roots) + 1) > weights.SWAP:
            return False
        our_names, their_names = names(self.text), names(other.text)
        return bool(self.roots) and not (our_names - their_names and their_names - our_names)


class _Claims(dict[Match, _Claim]):
    def __missing__(self, match: Match) -> _Claim:
        return self.setdefault(match, _Claim.of(match))


def _same_occasion(a: Entry, b: Entry, distance: float) -> bool:
    """Episodes on different days, or from different speakers, are different events whatever their words."""
    if a.tier is Tier.EPISODIC and b.tier is Tier.EPISODIC:
        return distance <= weights.VERY_ALIKE and a.at // DAY == b.at // DAY and a.speaker == b.speaker
    return a.speaker == b.speaker or None in (a.speaker, b.speaker)


def _is_fact(candidate: Match) -> bool:
    return candidate.entry.tier is not Tier.EPISODIC


def _precedence(candidate: Match) -> tuple[bool, int, int, int]:
    """A fact beats a turn, a reinforced procedure beats another, and new beats old."""
    entry = candidate.entry
    return _is_fact(candidate), entry.reinforcements * (entry.tier is Tier.PROCEDURAL), entry.at, entry.seq


def _differing(a: list[str], b: list[str]) -> tuple[list[str], list[str]]:
    """What is left of each without the start and the end that they share."""
    for _ in range(2):
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return a, b
