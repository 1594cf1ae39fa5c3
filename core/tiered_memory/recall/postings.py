"""Which passages hold each term."""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

_TERM_BYTES = 190  # a short string, an array and their place in a dict


class Postings:
    def __init__(self) -> None:
        self._rows: dict[str, array[int]] = {}
        self.size = 0  # terms, summed over passages

    def __deepcopy__(self, memo: object) -> "Postings":
        twin = Postings()
        twin._rows, twin.size = {term: rows[:] for term, rows in self._rows.items()}, self.size
        return twin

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

    def frequency(self, term: str) -> int:
        return len(self._rows.get(term, ()))

    def find(self, terms: Sequence[str]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Every occurrence of these known terms: which of them it is, and its row."""
        lists = [self._rows[term] for term in terms]
        which = np.arange(len(lists)).repeat([len(rows) for rows in lists])
        return which, np.frombuffer(b"".join(lists), np.intc).astype(np.intp)
