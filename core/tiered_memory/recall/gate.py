"""Whether anything in a scope bears on a message, and which memories do."""

import math

import numpy as np
from numpy.typing import NDArray

from tiered_memory.recall import english, weights
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.query import Question
from tiered_memory.recall.ranking import DATE, SESSION, Points, Ranking

_ORDINARY_IMPORTANCE = 0.5


def relevant(
    index: ScopeIndex,
    question: Question,
    ranking: Ranking,
    cosines: Points,
    allowed: NDArray[np.bool_],
    now: int,
) -> NDArray[np.bool_]:
    """Nothing, unless some memory is a better match than chance would give. Then all that stand out."""
    convincing = allowed & (_support(index, question, ranking, cosines, now) >= _bar(index, allowed))
    if question.small_talk or not convincing.any():
        return np.zeros_like(allowed)
    points = ranking.points[:SESSION].sum(0) + ranking.trust**4 * ranking.points[SESSION] * 0.5
    best = float(points[allowed].max())
    floor = max(weights.KEEP, weights.KEEP_SHARE * best * (1 - ranking.trust))
    return convincing | (allowed & (points >= floor))


def _support(index: ScopeIndex, question: Question, ranking: Ranking, cosines: Points, now: int) -> Points:
    support = (
        cosines - question.chance.mean
    ) / question.chance.spread + weights.GATE_WORDS * ranking.coverage
    importance = (index.fields["importance"] - _ORDINARY_IMPORTANCE).clip(0) / (1 - _ORDINARY_IMPORTANCE)
    support += weights.GATE_IMPORTANCE * importance
    most = weights.RARE + index.passages // 100
    if rare := [name for name in question.names if 0 < index.postings.frequency(name) <= most]:
        support[index.row_fields["slot"][index.postings.find(rare)[1]]] += weights.GATE_NAME
    # "What did I do today?" asks about the past, and "What is the weather today?" does not.
    if any(end <= now or question.words & english.PAST for _, end in question.periods):
        support += weights.GATE_DATE * (ranking.points[DATE] >= weights.DATE)
    return support


def _bar(index: ScopeIndex, allowed: NDArray[np.bool_]) -> Points:
    """The best of many unrelated memories scores higher. Facts are counted apart, lest turns drown them."""
    is_turn = index.links["turn"]
    turns = np.count_nonzero(allowed & is_turn)
    facts = np.count_nonzero(allowed) - turns
    return np.where(is_turn, *(weights.GATE + weights.GATE_GROWTH * math.log(n or 1) for n in (turns, facts)))
