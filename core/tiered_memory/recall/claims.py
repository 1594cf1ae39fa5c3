"""Whether two memories say the same. A cosine finds suspects, but "likes tea" is close to "likes coffee"."""

from collections.abc import Set
from dataclasses import dataclass
from enum import IntEnum

import regex

from tiered_memory.entry import Entry
from tiered_memory.recall import english, weights
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.match import Match
from tiered_memory.recall.passages import is_name
from tiered_memory.recall.terms import names, stems, terms, words
from tiered_memory.records import Tier

_ROOT = 6  # letters, so that "allergy" and "allergic" agree
_SHORT = 3  # roots
_UNSEEN = 0.001  # a distance so small that the embedder cannot have read the words that differ
_SYMBOL = regex.compile(r"[\p{S}#%]|-(?=\d)")


class Likeness(IntEnum):
    DIFFERENT = 0
    SIMILAR = 1  # perhaps a rewording, perhaps another value
    REWORDED = 2
    SAME = 3  # in the same words, give or take filler


@dataclass(frozen=True, slots=True)
class Claim:
    text: str
    words: list[str]
    roots: frozenset[str]
    terms: frozenset[str]
    whole: str | None  # what a long memory says beyond this passage is not compared word by word

    @classmethod
    def of(cls, match: Match) -> "Claim":
        entry, text = match.entry, match.excerpt
        found = [
            "like" if word in english.LIKING else word for word in words(text) if word not in english.FILLER
        ]
        speaker = words(entry.speaker or "") if is_name(entry.speaker) else []
        roots = {stem[:_ROOT] if stem.isalpha() else stem for stem in stems(found + speaker)}
        roots |= english.STOP_WORDS.intersection(found)
        return cls(
            text,
            found,
            frozenset(roots),
            frozenset(terms(text, words(text))),
            entry.text if len(entry.spans) > 1 else None,
        )

    def likeness(self, other: "Claim", distance: float, *, crowded: bool) -> Likeness:
        """For two claims whose numbers and negations agree. In a crowd, unlike words are synonyms."""
        if self.text == other.text:
            return Likeness.SAME if self.whole == other.whole else Likeness.SIMILAR
        ours, theirs = _differing(self.words, other.words)
        reordered = bool(ours) and sorted(ours) == sorted(theirs)
        exchanged = reordered and len(ours) > 2 and ours[1:-1] == theirs[1:-1]  # "tea over coffee"
        swapped = len(ours) <= 2 and len(theirs) <= 2 and _each_has_its_own(self.roots, other.roots)
        if (
            exchanged
            or (names(self.text) - other.terms and names(other.text) - self.terms)
            or _SYMBOL.findall(self.text) != _SYMBOL.findall(other.text)
        ):
            return Likeness.DIFFERENT
        few_shared = 2 * len(self.roots & other.roots) < max(min(len(self.roots), len(other.roots)), 1)
        if few_shared or (swapped and not _UNSEEN < distance * (len(self.roots) + 1) <= weights.SWAP):
            return Likeness.SIMILAR if crowded and distance > _UNSEEN else Likeness.DIFFERENT
        if self.whole or other.whole or reordered:
            return Likeness.SIMILAR
        if self.roots == other.roots:
            return Likeness.SAME
        # One word moves a long sentence's vector too little to show whether it is a synonym.
        doubtful = (swapped and len(self.roots) > _SHORT) or not (self.text + other.text).isascii()
        sure = _UNSEEN < distance <= weights.VERY_ALIKE and not doubtful
        return Likeness.REWORDED if sure else Likeness.SIMILAR


def may_repeat(a: Entry, b: Entry, distance: float) -> bool:
    """Episodes on different days, or from different speakers, are different events whatever their words."""
    if a.tier is Tier.EPISODIC and b.tier is Tier.EPISODIC:
        return distance <= weights.VERY_ALIKE and a.at // DAY == b.at // DAY and a.speaker == b.speaker
    return a.speaker == b.speaker or None in (a.speaker, b.speaker)


def _each_has_its_own(a: Set[str], b: Set[str]) -> bool:
    return bool(a - b and b - a)


def _differing(a: list[str], b: list[str]) -> tuple[list[str], list[str]]:
    """What is left of each without the start and the end that they share."""
    for _ in range(2):
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return a, b
