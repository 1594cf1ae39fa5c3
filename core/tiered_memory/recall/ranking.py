"""Each signal's points for every memory in a scope."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.recall import weights
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.query import Search
from tiered_memory.recall.standing import STANDING

Points: TypeAlias = NDArray[np.float64]

SIGNALS = ("meaning", "words", "neighbours", "session", "speaker", "date", "recency", *STANDING)


@dataclass(slots=True)
class Ranking:
    points: Points  # by signal, then slot
    by_row: Points  # the points for meaning and words of each passage
    coverage: Points  # by slot: the share of the question's terms that it holds, by rarity


def rank(index: ScopeIndex, search: Search, allowed: NDArray[np.bool_]) -> Ranking:
    trust = index.passages / (index.passages + weights.SMALL_SCOPE)
    meaning = _meaning(index, search, trust)
    words, coverage = _words(index, search, trust)
    by_row = meaning + words
    if index.rows > index.slots:  # a long memory is as good as its best passage
        first_rows = index.links["first_row"]
        words, coverage = np.maximum.reduceat(words, first_rows), np.maximum.reduceat(coverage, first_rows)
        meaning = np.maximum.reduceat(by_row, first_rows) - words
    points = np.zeros((len(SIGNALS), index.slots))
    points[0], points[1] = meaning, words
    if index.threads.members:
        points[2], points[3] = _conversation(index, (meaning + words) * allowed)
    if index.speakers.members:
        points[4] = _speaker(index, search)
    at = index.fields["at"]
    if search.periods:
        points[5] = _date(at, search)
    points[6] = weights.RECENCY / (1 + np.abs(search.now - at) / (weights.RECENCY_DAYS * DAY))
    points[7:] = index.fields["standing"].T
    return Ranking(points, by_row, coverage)


def _meaning(index: ScopeIndex, search: Search, trust: float) -> Points:
    """Standard scores, once what all of the scope's memories have in common is taken out of the question."""
    centre = index.vector_sum * (trust / index.passages)
    cosines = (index.matrix @ (search.vector - centre).astype(np.float32)).astype(np.float64)
    mean = trust * cosines.mean() + (1 - trust) * search.chance.mean
    spread = trust * cosines.std() + (1 - trust) * search.chance.spread
    points: Points = (cosines - mean) / spread
    return points


def _words(index: ScopeIndex, search: Search, trust: float) -> tuple[Points, Points]:
    rarities = {
        term: weight * index.postings.rarity(term, index.passages) for term, weight in search.terms.items()
    }
    held = index.postings.sums(rarities, index.rows)
    mean_length = max(index.postings.size / index.passages, 1)
    bm25 = held / (1 - weights.LENGTH_NORM + index.lengths * (weights.LENGTH_NORM / mean_length))
    return bm25 * (weights.WORDS * trust / (bm25.std() + 0.1)), held / (sum(rarities.values()) or 1)


def _conversation(index: ScopeIndex, relevance: Points) -> tuple[Points, Points]:
    """An answer often shares no words with the question, which the turn before it asked."""
    links = index.links
    padded = np.zeros(index.slots + 1)  # so that NONE, as an index, finds 0
    np.maximum(relevance, 0, out=padded[:-1])
    neighbours = (
        weights.AFTER_MATCH * padded[links["previous"]] + weights.BEFORE_MATCH * padded[links["next"]]
    )
    best = np.zeros(index.threads.numbered + 1)
    np.maximum.at(best, links["thread"], padded[:-1])
    best[-1] = 0
    return neighbours, weights.SESSION * best[links["thread"]]


def _speaker(index: ScopeIndex, search: Search) -> Points:
    points = np.zeros(index.speakers.numbered + 1)
    for name, (number, _) in index.speakers.members.items():
        if name and 2 * len(search.words.intersection(name)) >= len(name):
            points[number] = weights.SPEAKER
    return np.take(points, index.links["speaker"])


def _date(at: NDArray[np.int64], search: Search) -> Points:
    near = np.zeros(len(at))
    for start, end in search.periods:
        near = np.maximum(near, (at >= start) & (at < end + 5 * DAY))
    return weights.DATE * near
