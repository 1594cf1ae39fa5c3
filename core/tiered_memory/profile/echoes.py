"""Telling whether a text repeats a fact's own words, as a reply or a tool's result often does."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import NamedTuple

from tiered_memory.entry import Entry
from tiered_memory.profile.known import Telling, facts_in, tellings_in
from tiered_memory.profile.removal import Take, cut
from tiered_memory.text.terms import terms_of

_ENOUGH = 0.6  # of the words of a value that has no key
_TELLING_BYTES = 3  # a shorter key, or a number, says nothing without another word of its fact


class Value(NamedTuple):
    """A text repeats it if it has `least` of the `terms`, and one of the `context` if there is any."""

    terms: frozenset[str]
    least: int
    context: frozenset[str] = frozenset()

    def is_in(self, found: Set[str]) -> bool:
        return len(self.terms & found) >= self.least and (not self.context or bool(self.context & found))


@dataclass(frozen=True, eq=False)
class Part:
    """One fact in a version of a memory or, with no `fact`, all its other words."""

    entry: Entry
    text: str
    terms: frozenset[str]
    fact: str | None


class Parts:
    """The parts of some versions, `filed` by each of their terms, by their fact and by their source."""

    def __init__(self, versions: Iterable[Entry]) -> None:
        self.filed: dict[str | None, list[Part]] = defaultdict(list)
        for entry in versions:
            others = cut((entry,), Take(entry.id, frozenset(facts_in(entry))))
            texts = [*((t.text, t.fact) for t in tellings_in(entry)), *((e.text, None) for e in others)]
            for part in (Part(entry, text, terms_of(text), fact) for text, fact in texts):
                for key in {*part.terms, part.fact, entry.source}:
                    self.filed[key].append(part)

    def sharing(self, told: Telling) -> list[tuple[Part, bool]]:
        """Those with some of a fact's words, the most first, and whether each repeats it."""
        shared = Counter(part for term in terms_of(told.text) for part in self.filed.get(term, ()))
        order = sorted(shared, key=lambda part: (-shared[part], -part.entry.seq, part.text))
        values = values_of(told)
        found = [(part, is_repeated(values, part.terms)) for part in order]
        is_fact = told.said.kind == "fact"  # a reply may use an instruction's words without telling of it
        return [(part, is_echo) for part, is_echo in found if is_fact or (is_echo and part.fact)]


def values_of(telling: Telling, spent: frozenset[str] = frozenset()) -> list[Value]:
    """What would give it away. The `spent` terms are also in what took its place, so they do not."""
    said, own = telling.said, terms_of(telling.text)
    keys = [terms_of(key) - spent for key in said.keys or filter(None, [said.name])]
    values = [Value(key, len(key), frozenset() if _is_telling(key) else own - key) for key in keys if key]
    lost, kept = own - spent, own & spent
    least = max(math.ceil(_ENOUGH * len(lost)), min(len(lost), 2 - bool(kept)))
    return values or ([Value(lost, least, kept)] if lost else [])


def is_repeated(values: list[Value], found: Set[str]) -> bool:
    return any(value.is_in(found) for value in values)


def _is_telling(key: frozenset[str]) -> bool:
    return len(key) > 1 or any(not term.isdigit() and len(term.encode()) >= _TELLING_BYTES for term in key)
