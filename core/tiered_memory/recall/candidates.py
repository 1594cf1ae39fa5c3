"""The best-ranked memories of a scope, a batch at a time, so that little is worked out for the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Entry, Span
from tiered_memory.models.reranker import Reranker
from tiered_memory.recall import weights
from tiered_memory.recall.gate import Gate
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match
from tiered_memory.recall.passages import passage_texts
from tiered_memory.recall.query import Question, Search
from tiered_memory.recall.ranking import RERANKER, SIGNALS, best_passage, rank

_LEAST_POINTS = 0.01
_LARGEST_BATCH = 256
_ROUNDING = 1e-5


@dataclass(slots=True, eq=False)
class Candidate:
    entry: Entry
    span: Span  # its best passage
    score: float
    similarity: float
    points: list[float]  # by signal, none below 0

    def match(self, score: float) -> Match:
        scale = score / sum(self.points)
        why = {signal: points * scale for signal, points in zip(SIGNALS, self.points, strict=True) if points}
        return Match(self.entry, self.span, score, self.similarity, why)


Lookalikes: TypeAlias = dict[Candidate, float]  # those with close vectors and the same marks, and how far off


class Candidates:
    def __init__(
        self, index: ScopeIndex, search: Search, question: Question, allowed: NDArray[np.bool_]
    ) -> None:
        self._index, self._search, self._question, self._allowed = index, search, question, allowed
        self._ranking = rank(index, question, allowed, search.now)
        self._total = self._ranking.points.sum(0)

    def matches(self, slots: list[int]) -> list[Match]:
        """These memories, whether or not they are relevant."""
        found = self._describe(np.array(slots), self._rows(np.array(slots))) if slots else []
        return [candidate.match(candidate.score) for candidate in found]

    def relevant(self, expected: int, apart: list[int]) -> Iterator[tuple[Candidate, Lookalikes]]:
        """Best first. `expected` is about how many the caller will take, and `apart` is not wanted."""
        index, search = self._index, self._search
        pool = self._allowed.copy()
        if search.floor > -1:
            pool &= (
                best_passage(index, (index.matrix @ search.vector).astype(float)) >= search.floor - _ROUNDING
            )
        if apart:
            pool[apart] = False
        gate = Gate(index, self._question, self._ranking, self._allowed, search.now)
        size = min(max(expected, weights.GATE_DEPTH), _LARGEST_BATCH)
        slots = self._top(pool, size)
        opener = None
        if search.threshold is None:
            opener = next(
                (s for s in slots[: weights.GATE_DEPTH].tolist() if gate.opens_for(s, self._cosine(s))), None
            )
            if opener is None:
                return
        if search.reranker and len(slots) > 1:
            self._rerank(search.reranker, slots[: weights.RERANK_DEPTH])
            slots = self._top(pool, size)
        earlier: dict[int, Candidate] = {}  # by row
        while len(slots):
            rows = self._rows(slots)
            batch = self._describe(slots, rows)
            earlier = dict(list(earlier.items())[-_LARGEST_BATCH:]) | dict(
                zip(rows.tolist(), batch, strict=True)
            )
            lookalikes = self._lookalikes(earlier)
            kept = False
            for slot, candidate in zip(slots.tolist(), batch, strict=True):
                if candidate.similarity >= search.floor and (
                    opener in (None, slot) or gate.keeps(slot, candidate.similarity)
                ):
                    kept = True
                    yield candidate, lookalikes.get(candidate, {})
            if not kept:
                return
            pool[slots] = False
            slots = self._top(pool, size := min(2 * size, _LARGEST_BATCH))

    def _top(self, pool: NDArray[np.bool_], count: int) -> NDArray[np.intp]:
        """The best slots in order. Of equals, the later comes first."""
        slots = pool.nonzero()[0]
        if len(slots) > count:
            totals = self._total[slots]
            slots = slots[totals >= np.partition(totals, -count)[-count]]
        return slots.take(self._total[slots].argsort(kind="stable")[: -count - 1 : -1])

    def _rows(self, slots: NDArray[np.intp]) -> NDArray[np.intp]:
        """The best passage of each."""
        if self._index.rows == self._index.slots:
            return slots
        ranges = map(self._index.rows_of, slots.tolist())
        return np.array([rows.start + self._ranking.by_row[rows].argmax() for rows in ranges])

    def _cosine(self, slot: int) -> float:
        return float(max((self._index.matrix[self._index.rows_of(slot)] @ self._question.aim).tolist()))

    def _describe(self, slots: NDArray[np.intp], rows: NDArray[np.intp]) -> list[Candidate]:
        index, vector = self._index, self._search.vector
        totals = np.maximum(self._total[slots], _LEAST_POINTS)
        candidates = []
        for slot, passage, score, similarity, points in zip(
            slots.tolist(),
            (rows - index.links["first_row"][slots]).tolist(),
            (totals / (totals + weights.HALF_SCORE)).tolist(),
            np.vecdot(index.matrix[rows], vector).tolist(),
            np.maximum(self._ranking.points[:, slots], 0).T.tolist(),
            strict=True,
        ):
            entry = index.entries[slot]
            if len(entry.spans) > 1:
                similarity = float(np.vecdot(index.matrix[index.rows_of(slot)], vector).max())
            candidates.append(Candidate(entry, entry.spans[passage], score, min(similarity, 1.0), points))
        return candidates

    def _lookalikes(self, by_row: dict[int, Candidate]) -> dict[Candidate, Lookalikes]:
        rows, candidates = np.array(list(by_row)), list(by_row.values())
        vectors, marks = self._index.matrix[rows], self._index.row_fields["marks"][rows]
        cosines = vectors @ vectors.T
        scale = max(1 - self._question.chance.mean, 0.01)  # so that a distance of 1 is chance
        ours, theirs = ((cosines >= 1 - weights.ALIKE * scale) & (marks[:, None] == marks)).nonzero()
        found: dict[Candidate, Lookalikes] = {}
        for i, j in zip(ours.tolist(), theirs.tolist(), strict=True):
            if i != j:
                found.setdefault(candidates[i], {})[candidates[j]] = (1 - cosines.item(i, j)) / scale
        return found

    def _rerank(self, reranker: Reranker, slots: NDArray[np.intp]) -> None:
        found = self._describe(slots, self._rows(slots))
        texts = [passage_texts(each.entry.text, each.entry.speaker, [each.span])[0] for each in found]
        scores = reranker.scores(self._question.text, texts)
        points = (scores - scores.min()) * (weights.RERANK / (scores.std() or 1))
        self._ranking.points[RERANKER, slots] = points
        self._total[slots] += points
