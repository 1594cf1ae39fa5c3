"""The best-ranked memories of a scope, a batch at a time, so that little is worked out for the rest."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.models.reranker import Reranker
from tiered_memory.recall import weights
from tiered_memory.recall.gate import Gate
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match
from tiered_memory.recall.passages import passage_texts
from tiered_memory.recall.query import Question, Search
from tiered_memory.recall.ranking import RERANKER, Points, best_passage, rank

Slots: TypeAlias = NDArray[np.intp]
# Those with close vectors and the same marks, and the distance to each.
Lookalikes: TypeAlias = Mapping[Match, float]

_LEAST_POINTS = 0.01
_LARGEST_BATCH = 256
_ROUNDING = 1e-5


class Candidates:
    def __init__(
        self, index: ScopeIndex, search: Search, question: Question, allowed: NDArray[np.bool_]
    ) -> None:
        self._index, self._search, self._question, self._allowed = index, search, question, allowed
        self._ranking = rank(index, question, allowed, search.now)
        self._total: Points = self._ranking.points.sum(0)

    def matches(self, slots: Slots) -> tuple[list[Match], Slots]:
        """These memories, whether or not they are relevant, and the row of the best passage of each."""
        index, vector = self._index, self._search.vector
        rows = index.links["first_row"][slots]
        matches = []
        for place, (slot, previous, total, cosine, points) in enumerate(
            zip(
                slots.tolist(),
                index.links["previous"][slots].tolist(),
                self._total[slots].tolist(),
                np.vecdot(index.matrix[rows], vector).tolist(),
                self._ranking.points[:, slots].T.tolist(),
                strict=True,
            )
        ):
            entry, passage = index.entries[slot], 0
            if len(entry.spans) > 1:
                passage, cosine = (
                    int(self._ranking.by_row[index.rows_of(slot)].argmax()),
                    index.best_product(slot, vector),
                )
                rows[place] += passage
            span, follows = entry.spans[passage], index.entries.get(previous)
            matches.append(Match(entry, span, _score(total), min(cosine, 1.0), points, follows))
        return matches, rows

    def relevant(self, expected: int, apart: list[int]) -> Iterator[tuple[Match, Lookalikes]]:
        """Best first. `expected` is about how many the caller will take, and `apart` is not wanted."""
        search, floor, pool = self._search, self._search.floor, self._pool(apart)
        size = min(max(expected, weights.GATE_DEPTH), _LARGEST_BATCH)
        slots = self._top(pool, size)
        gate = Gate(self._index, self._question, self._ranking, self._allowed, search.now)
        openers = (s for s in slots[: weights.GATE_DEPTH].tolist() if gate.opens_for(s))
        opener = next(openers, None) if search.threshold is None else None
        if opener is None and search.threshold is None:
            return
        if search.reranker and len(slots) > 1:
            self._rerank(search.reranker, self._top(pool, weights.RERANK_DEPTH))
            slots = self._top(pool, size)
        seen: list[Match] = []
        seen_rows = slots[:0]
        while len(slots):
            batch, rows = self.matches(slots)
            seen, seen_rows = (
                seen[-_LARGEST_BATCH:] + batch,
                np.concatenate([seen_rows[-_LARGEST_BATCH:], rows]),
            )
            lookalikes, kept = self._lookalikes(seen, seen_rows), False
            for slot, match in zip(slots.tolist(), batch, strict=True):
                if match.similarity >= floor and (opener in (None, slot) or gate.keeps(slot)):
                    kept = True
                    yield match, lookalikes.get(match, {})
            if not kept:
                return
            pool[slots] = False
            slots = self._top(pool, size := min(2 * size, _LARGEST_BATCH))

    def _pool(self, apart: list[int]) -> NDArray[np.bool_]:
        pool = self._allowed.copy()
        if self._search.floor > 0:
            cosines = self._index.matrix.dot(self._search.vector).astype(np.float64)
            pool &= best_passage(self._index, cosines) >= self._search.floor - _ROUNDING
        if apart:
            pool[apart] = False
        return pool

    def _top(self, pool: NDArray[np.bool_], count: int) -> Slots:
        """The best slots in order. Of equals, the later comes first."""
        slots: Slots = pool.nonzero()[0]
        if len(slots) > count:
            totals = self._total[slots]
            slots = slots[totals >= np.partition(totals, -count)[-count]]
        slots = slots[self._total[slots].argsort(kind="stable")]
        return slots[: -count - 1 : -1]

    def _lookalikes(self, matches: list[Match], rows: Slots) -> dict[Match, dict[Match, float]]:
        vectors, marks = self._index.matrix[rows], self._index.row_fields["marks"]
        cosines = vectors.dot(vectors.T)
        scale = max(1 - self._question.baseline, 0.01)  # so that a distance of 1 is chance
        ours, theirs = (cosines >= 1 - weights.ALIKE * scale).nonzero()
        found: dict[Match, dict[Match, float]] = {}
        for i, j in zip(ours.tolist(), theirs.tolist(), strict=True):
            if i != j and marks[rows[i]] == marks[rows[j]]:
                found.setdefault(matches[i], {})[matches[j]] = (1 - cosines.item(i, j)) / scale
        return found

    def _rerank(self, reranker: Reranker, slots: Slots) -> None:
        matches, _ = self.matches(slots)
        texts = [passage_texts(match.entry.text, match.entry.speaker, [match.span])[0] for match in matches]
        scores = reranker.scores(self._question.text, texts)
        points = (scores - scores.min()) * (weights.RERANK / (scores.std() or 1))
        self._ranking.points[RERANKER, slots] = points
        self._total[slots] += points


def _score(points: float) -> float:
    points = points if points > _LEAST_POINTS else _LEAST_POINTS
    return points / (points + weights.HALF_SCORE)
