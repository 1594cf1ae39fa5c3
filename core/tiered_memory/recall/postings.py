"""Which passages hold each term."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

_TERM_BYTES = 190  # a short string, an array and their place in a dict


class Postings:
    def __init__(self) -> None:
        self._rows: dict[str, array[int]] = {}
        self.size = 0  # terms, summed over passages

    @property
    def nbytes(self) -> int:
        return len(self._rows) * _TERM_BYTES + self.size * 5

    def add(self, row: int, terms: Collection[str]) -> None:
        """Rows must be added in rising order."""
        for term in terms:
            if rows := self._rows.get(term):
                rows.append(row)
            else:
                self._rows[term] = array("i", (row,))
        self.size += len(terms)

    def remove(self, row: int, terms: Collection[str]) -> None:
        for term in terms:
            rows = self._rows[term]
            del rows[bisect_left(rows, row)]
            if not rows:
                del self._rows[term]
        self.size -= len(terms)

    def rarity(self, term: str, passages: int) -> float:
        """BM25's inverse document frequency."""
        return math.log((passages + 1) / (len(self._rows.get(term, ())) + 0.5))

    def sums(self, weights: Mapping[str, float], rows: int) -> NDArray[np.float64]:
        """For each row, the total weight of the terms that it holds."""
        known = sorted(
            weights.keys() & self._rows.keys()
        )  # in one order, so that sums round alike in every process
        lists = [self._rows[term] for term in known]
        each = np.array([weights[term] for term in known]).repeat([len(found) for found in lists])
        return np.bincount(np.frombuffer(b"".join(lists), np.intc), each, rows).astype(np.float64, copy=False)
