"""Telling whether a text repeats a fact's own words, as a reply or a tool's result often does."""

import math
from collections.abc import Set
from typing import NamedTuple

from tiered_memory.profile.known import Telling
from tiered_memory.text.terms import terms_of

_ENOUGH = 0.6  # of the words of a value that has no key
_TELLING_BYTES = 4  # a shorter key, or a number, says nothing without another word of its fact


class Value(NamedTuple):
    """A text repeats it if it has `least` of the `terms`, and one of the `context` if there is any."""

    terms: frozenset[str]
    least: int
    context: frozenset[str] = frozenset()

    def is_in(self, found: Set[str]) -> bool:
        return len(self.terms & found) >= self.least and (not self.context or bool(self.context & found))


def values_of(telling: Telling, spent: frozenset[str] = frozenset()) -> list[Value]:
    """What would give it away. The `spent` terms are also in what took its place, so they do not."""
    said, own = telling.said, terms_of(telling.text)
    keys = [terms_of(key) - spent for key in said.keys or filter(None, [said.name])]
    values = [Value(key, len(key), frozenset() if _is_telling(key) else own - key) for key in keys if key]
    return values or changed_value(own, spent)


def changed_value(before: frozenset[str], after: frozenset[str]) -> list[Value]:
    """The terms that only the old text has."""
    lost = before - after
    least = max(math.ceil(_ENOUGH * len(lost)), min(len(lost), 2 - bool(before & after)))
    return [Value(lost, least, before & after)] if lost else []


def is_repeated(values: list[Value], found: Set[str]) -> bool:
    return any(value.is_in(found) for value in values)


def _is_telling(key: frozenset[str]) -> bool:
    return len(key) > 1 or any(not term.isdigit() and len(term.encode()) >= _TELLING_BYTES for term in key)
