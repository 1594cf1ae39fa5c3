"""Which passages hold each term."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from tiered_memory.text.terms import codes, stem_of, words

Keys: TypeAlias = NDArray[np.int64]

_ROW_BITS = 31
_ROW_MASK = 2**_ROW_BITS - 1
_MOST_RECENT = 4_096  # occurrences. Until there are this many, a write sorts only the recent ones.


def term_keys(terms: Iterable[str]) -> Keys:
    """A term is known by its hash, so the index keeps no word that could outlive its memory."""
    return np.array([crc32(term.encode()) << _ROW_BITS for term in terms], np.int64)


class Postings(NamedTuple):
    """Each occurrence is a term's key plus a row. Sorted, the occurrences of one term are adjacent."""

    settled: Keys = term_keys(())
    recent: Keys = term_keys(())

    @property
    def nbytes(self) -> int:
        return self.settled.nbytes + self.recent.nbytes

    def added(self, first_row: int, passages: Sequence[str]) -> "Postings":
        recent = np.concatenate([self.recent, _occurrences(first_row, passages)])
        if len(recent) <= _MOST_RECENT:
            return Postings(self.settled, np.sort(recent, kind="stable"))
        return Postings(np.sort(np.concatenate([self.settled, recent]), kind="stable"))

    def only(self, kept: NDArray[np.bool_]) -> "Postings":
        """Without the rows that are not `kept`."""
        return Postings(*(keys[kept[keys & _ROW_MASK]] for keys in self))

    def frequencies(self, terms: Keys) -> NDArray[np.intp]:
        """How many passages hold each term."""
        ends = terms + _ROW_MASK
        settled, recent = (keys.searchsorted(ends) - keys.searchsorted(terms) for keys in self)
        counts: NDArray[np.intp] = settled + recent
        return counts

    def find(self, terms: Keys) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Every occurrence of these terms, which are sorted: which of them it is, and its row."""
        bounds, parts = np.add.outer(terms, (0, _ROW_MASK)), [terms[:0]]
        for keys in self:
            parts += [keys[start:end] for start, end in keys.searchsorted(bounds).tolist() if start < end]
        found = np.concatenate(parts)
        return terms.searchsorted(found, "right") - 1, found & _ROW_MASK


def _occurrences(first_row: int, passages: Sequence[str]) -> Keys:
    """Each distinct word is stemmed and hashed once, however many passages hold it."""
    found = [words(passage) for passage in passages]
    flat = list(chain.from_iterable(found))
    stems = stem_of(flat)
    key_of = dict.fromkeys(flat, -1) | dict(zip(stems, term_keys(stems.values()).tolist(), strict=True))
    keys = np.fromiter(map(key_of.__getitem__, flat), np.int64, len(flat))
    rows = np.arange(first_row, first_row + len(found)).repeat(list(map(len, found)))
    coded = [term_keys(own) + row for row, own in enumerate(map(codes, passages), first_row) if own]
    occurrences = np.sort(np.concatenate([(keys + rows)[keys >= 0], *coded]))
    distinct: Keys = occurrences[np.diff(occurrences, prepend=-1) != 0]
    return distinct
