"""Whether a memory bears on a message at all."""

import math
from collections import defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tiered_memory.recall import english, standing, weights
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.query import Question
from tiered_memory.recall.ranking import DATE, SESSION, Points, Ranking
from tiered_memory.recall.terms import names

_NEARLY_ALL = 0.99


class Gate:
    """It opens if one memory matches better than chance would allow. Then all that stand out may pass."""

    def __init__(
        self, index: ScopeIndex, question: Question, ranking: Ranking, allowed: NDArray[np.bool_], now: int
    ) -> None:
        self._index, self._question, self._ranking, self._allowed = index, question, ranking, allowed
        # The best of many unrelated memories scores higher. Facts are counted apart, lest turns drown them.
        count = int(np.count_nonzero(allowed))
        everything = count == len(index.entries)
        turns = index.turns if everything else int(np.count_nonzero(allowed & index.links["turn"]))
        self._bars = {True: _bar(weights.GATE_TURNS, turns), False: _bar(weights.GATE, count - turns)}
        self._tiny = count < min(weights.GATE)
        self._sure = weights.SURE * min(count / min(weights.GATE), 1)
        # "What did I do today?" asks about the past, and "What is the weather today?" does not.
        self._looks_back = any(end <= now or question.words & english.PAST for _, end in question.periods)
        content = np.array([1.0] * SESSION + [weights.KEEP_SESSION * ranking.trust**4])
        self._points: Points = content.dot(ranking.points[: SESSION + 1])
        rivals = self._points[allowed]
        usual = float(rivals.sum()) / (count + weights.FEW)
        self._floor = usual + weights.KEEP * (1 - ranking.trust) * (float(rivals.max()) - usual)

    def opens_for(self, slot: int) -> bool:
        if self._question.small_talk:  # resembles all earlier small talk; but "hello" may be a note's word
            is_turn = standing.is_turn(self._index.entries[slot])
            return self._tiny and not is_turn and self._ranking.coverage.item(slot) > _NEARLY_ALL
        return self._clears(slot, 0)

    def keeps(self, slot: int) -> bool:
        return (
            self._points.item(slot) >= self._floor
            or self._clears(slot, self._sure)
            or self._is_in_period(slot)
            or self._answers_a_hit(slot)
            or self._is_like_the_best(slot)
        )

    def _is_in_period(self, slot: int) -> bool:
        return self._looks_back and self._ranking.points.item(DATE, slot) >= weights.DATE

    def _answers_a_hit(self, slot: int) -> bool:
        links = self._index.links
        return bool(links["reply"][slot] and self._points[links["previous"][slot]] >= self._floor)

    def _is_like_the_best(self, slot: int) -> bool:
        """Where most of a scope is relevant, none stands out. But one allergy of three must not be cut."""
        index, points = self._index, self._points
        if self._question.chance.blind or points[slot] < weights.KIN_POINTS * points[self._best]:
            return False
        cosine = index.best_product(slot, index.matrix[index.links["first_row"][self._best]])
        return 1 - cosine <= weights.KIN * (1 - self._question.baseline)

    def _clears(self, slot: int, margin: float) -> bool:
        entry, chance = self._index.entries[slot], self._question.chance
        coverage = self._ranking.coverage.item(slot)
        if self._question.about_me:
            return True
        if chance.blind and (coverage >= weights.GATE_BLIND or slot in self._holders_of_rare_terms):
            return True
        support = (
            (self._index.best_product(slot, self._question.aim) - chance.mean) / chance.spread
            + weights.GATE_WORDS * coverage**2
            + weights.GATE_IMPORTANCE * max(2 * entry.importance - 1, 0)
            + weights.GATE_DATE * self._is_in_period(slot)
        )
        bar = self._bars[standing.is_turn(entry)] + margin
        return support >= bar or (support + weights.GATE_NAME >= bar and slot in self._holders_of_rare_terms)

    @cached_property
    def _best(self) -> int:
        return int(np.where(self._allowed, self._points, -np.inf).argmax())

    @cached_property
    def _holders_of_rare_terms(self) -> set[int]:
        """A word that is rare here may be common elsewhere, so normally only names and codes count."""
        postings = self._index.postings
        most = weights.RARE + self._index.passages // 100
        question = self._question
        telling = dict.fromkeys(names(question.text), 1.0)
        if question.chance.blind:  # any rare word will do, or two weak pairs of letters
            worth = {1.0: 1.0, weights.WEAK_PAIR: 0.5}
            telling |= {term: worth[weight] for term, weight in question.terms.items() if weight in worth}
        rare = [term for term in telling if 0 < postings.frequency(term) <= most]
        held: dict[int, float] = defaultdict(float)
        for term, row in zip(*postings.find(rare), strict=True) if rare else ():
            held[self._index.row_fields["slot"].item(row)] += telling[rare[term]]
        return {slot for slot, worth in held.items() if worth >= 1}


def _bar(bars: dict[int, float], size: int) -> float:
    """Interpolates in the logarithm of the size, and is level beyond both ends."""
    for low, high in pairwise(bars):
        if size < high:
            return bars[low] + (bars[high] - bars[low]) * math.log(max(size / low, 1), high / low)
    return bars[max(bars)]
