"""Whether two memories with close vectors say the same thing. Only words can tell: a cosine cannot."""

from dataclasses import dataclass
from enum import Enum, auto

from tiered_memory.entry import Entry
from tiered_memory.recall import english, weights
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.passages import is_name
from tiered_memory.recall.terms import names, stems, words
from tiered_memory.records import Tier

_ROOT = 6  # letters, so that "allergy" and "allergic" agree


class Likeness(Enum):
    DIFFERENT = auto()
    REWORDED = auto()  # probably the same claim, but each has words of its own, so neither is thrown away
    SAME = auto()


def marks(found: list[str]) -> int:
    """A hash of a text's numbers and negations. Texts whose marks differ are never repeats."""
    marked = [word for word in found if word in english.CONTRASTS or not word.isalpha()]
    return hash(tuple("not" if word in ("t", "cannot") else word for word in marked))


@dataclass(frozen=True, slots=True)
class Claim:
    entry: Entry
    words: list[str]
    roots: frozenset[str]
    names: set[str]

    @classmethod
    def of(cls, entry: Entry, text: str) -> "Claim":
        found = [
            "like" if word in english.LIKING else word for word in words(text) if word not in english.FILLER
        ]
        speaker = words(entry.speaker or "") if is_name(entry.speaker) else []
        return cls(entry, found, frozenset(stem[:_ROOT] for stem in stems(found + speaker)), names(text))

    @property
    def precedence(self) -> tuple[bool, int, int, int]:
        """Of two that say the same, a fact beats a turn, a reinforced procedure another, and new beats old."""
        entry = self.entry
        reinforcements = entry.reinforcements if entry.tier is Tier.PROCEDURAL else 0
        return entry.tier is not Tier.EPISODIC, reinforcements, entry.at, entry.seq


def likeness(a: Claim, b: Claim, distance: float) -> Likeness:
    """For two claims with the same marks, whose vectors are `distance` apart on a scale from 0 to 1."""
    if 2 * len(a.roots & b.roots) < min(len(a.roots), len(b.roots)) or (
        a.names - b.names and b.names - a.names
    ):
        return Likeness.DIFFERENT
    ours, theirs = _differing(a.words, b.words)
    if a.roots == b.roots:
        # "tea over coffee" and "coffee over tea"
        exchanged = sorted(ours) == sorted(theirs) and len(ours) > 2
        return Likeness.DIFFERENT if exchanged or (ours and not a.roots) else Likeness.SAME
    swapped = len(ours) <= 2 and len(theirs) <= 2 and a.roots - b.roots and b.roots - a.roots
    if swapped and distance * (len(a.roots) + 1) > weights.SWAP:
        return Likeness.DIFFERENT
    return Likeness.REWORDED


def same_occasion(a: Entry, b: Entry) -> bool:
    """Episodes on different days, or from different speakers, are different events whatever their words."""
    if a.tier is Tier.EPISODIC and b.tier is Tier.EPISODIC:
        return a.at // DAY == b.at // DAY and a.speaker == b.speaker
    return a.speaker == b.speaker or None in (a.speaker, b.speaker)


def _differing(a: list[str], b: list[str]) -> tuple[list[str], list[str]]:
    """What is left of each without the start and the end that they share."""
    for _ in range(2):
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return a, b
