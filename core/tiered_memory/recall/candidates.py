"""The lasting memories worth showing for a search, best first, without near-repeats."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Span
from tiered_memory.models.reranker import Reranker
from tiered_memory.recall import gate, weights
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match
from tiered_memory.recall.passages import passage_texts
from tiered_memory.recall.query import Question, Search
from tiered_memory.recall.ranking import RERANKER, SIGNALS, Points, best_passage, rank
from tiered_memory.recall.repeats import Claim, Likeness, likeness, same_occasion

_LEAST_POINTS = 0.01
_LARGEST_BATCH = 512


class Candidates:
    """Ranks the whole scope at once, but builds a Match only when it is asked for."""

    def __init__(
        self, index: ScopeIndex, search: Search, question: Question, allowed: NDArray[np.bool_]
    ) -> None:
        self._index, self._question = index, question
        self._ranking = rank(index, question, allowed, search.now)
        self._similarity = cosines = self._cosines(search.vector)
        if search.threshold is not None:
            self.passing = allowed & (cosines >= (search.threshold if search.threshold > 0 else -np.inf))
        else:
            if question.aim is not search.vector:
                cosines = self._cosines(question.aim)
            self.passing = gate.relevant(index, question, self._ranking, cosines, allowed, search.now)
        self._total: Points = self._ranking.points.sum(0)
        self._claims: dict[int, Claim] = {}
        if search.reranker:
            self._rerank(search.reranker)

    def match(self, slot: int, points: float | None = None, share: float = 1.0) -> Match:
        score = share * _score(self._total.item(slot) if points is None else points)
        signals = [
            (name, p)
            for name, p in zip(SIGNALS, self._ranking.points[:, slot].tolist(), strict=True)
            if p > 0
        ]
        scale = score / sum([p for _, p in signals])
        why = {name: p * scale for name, p in signals}
        return Match(self._index.entries[slot], self._span(slot), score, self._similarity.item(slot), why)

    def best_first(self, expected: int) -> Iterator[Match]:
        """`expected` is about how many the caller will take."""
        waiting: list[tuple[float, int, float]] = []  # rewordings, which come back with a lower score
        shown: set[int] = set()
        done: set[int] = set()
        for slot, alike in self._with_lookalikes(expected):
            points = self._total.item(slot)
            while waiting and -waiting[0][0] >= _score(points):
                yield self.match(*heapq.heappop(waiting)[1:], weights.REPEAT_SHARE)
            if slot in done:
                continue
            twins = self._twins(slot, alike) if alike else {}
            same = [slot, *(other for other, (kind, _) in twins.items() if kind is Likeness.SAME)]
            if not done.isdisjoint(same):
                done.add(slot)
                continue
            done.update(same)
            winner = max(same, key=lambda each: self._claim(each).precedence) if twins else slot
            earlier = [distance for other, (_, distance) in twins.items() if other in shown]
            if not earlier:
                yield self.match(winner, points)
            elif sum(distance <= 1 - weights.SAME for distance in earlier) < 2:
                heapq.heappush(waiting, (-weights.REPEAT_SHARE * _score(points), winner, points))
            else:
                continue
            shown.add(winner)
        for _, slot, points in sorted(waiting):
            yield self.match(slot, points, weights.REPEAT_SHARE)

    def _with_lookalikes(self, expected: int) -> Iterator[tuple[int, dict[int, float]]]:
        """Each slot in order, with its distance from those near it in rank whose vectors are close."""
        chance = self._question.chance.mean
        start, size = 0, min(expected, _LARGEST_BATCH)
        while start < len(slots := self._top(start + size)):
            first = max(start - _LARGEST_BATCH, 0)
            listed = slots[first:].tolist()
            rows = (
                slots[first:]
                if self._index.rows == self._index.slots
                else np.array([*map(self._row, listed)])
            )
            vectors, marks = self._index.matrix[rows], self._index.row_fields["marks"][rows]
            distances = (1 - vectors @ vectors.T) / max(1 - chance, 0.01)
            close = (distances <= 1 - weights.ALIKE) & (marks[:, None] == marks)
            alike: dict[int, dict[int, float]] = defaultdict(dict)
            for i, j in np.argwhere(close).tolist():
                if i != j:
                    alike[listed[i]][listed[j]] = distances.item(i, j)
            for slot in listed[start - first :]:
                yield slot, alike[slot]
            start, size = len(slots), min(2 * size, _LARGEST_BATCH)

    def _top(self, count: int) -> NDArray[np.intp]:
        """The best slots that pass, in order. Of equals, the later first."""
        slots = self.passing.nonzero()[0]
        totals = self._total[slots]
        if len(slots) > count:
            slots = slots[totals >= np.partition(totals, -count)[-count]]
        return slots[self._total[slots].argsort(kind="stable")[: -count - 1 : -1]]

    def _twins(self, slot: int, alike: dict[int, float]) -> dict[int, tuple[Likeness, float]]:
        entries = self._index.entries
        return {
            other: (kind, distance)
            for other, distance in alike.items()
            if same_occasion(entries[slot], entries[other])
            and (kind := likeness(self._claim(slot), self._claim(other), distance)) is not Likeness.DIFFERENT
        }

    def _claim(self, slot: int) -> Claim:
        if slot not in self._claims:
            entry, (start, end) = self._index.entries[slot], self._span(slot)
            self._claims[slot] = Claim.of(entry, entry.text[start:end])
        return self._claims[slot]

    def _rerank(self, reranker: Reranker) -> None:
        slots = self._top(weights.RERANK_DEPTH)
        if len(slots) > 1:
            entries = {slot: self._index.entries[slot] for slot in slots.tolist()}
            texts = [passage_texts(e.text, e.speaker, [self._span(slot)])[0] for slot, e in entries.items()]
            scores = reranker.scores(self._question.text, texts)
            points = (scores - scores.min()) * (weights.RERANK / (scores.std() or 1))
            self._ranking.points[RERANKER, slots] = points
            self._total[slots] += points

    def _cosines(self, vector: NDArray[np.float32]) -> Points:
        return best_passage(self._index, np.minimum(self._index.matrix @ vector, 1, dtype=np.float64))

    def _row(self, slot: int) -> int:
        """The row of its best passage."""
        rows = self._index.rows_of(slot)
        return rows.start + int(self._ranking.by_row[rows].argmax())

    def _span(self, slot: int) -> Span:
        spans = self._index.entries[slot].spans
        return spans[0] if len(spans) == 1 else spans[self._row(slot) - self._index.rows_of(slot).start]


def _score(points: float) -> float:
    points = max(points, _LEAST_POINTS)
    return points / (points + weights.HALF_SCORE)
