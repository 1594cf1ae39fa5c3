"""Each signal's points for every memory in a scope."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.recall import weights
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.index import NONE, ScopeIndex
from tiered_memory.recall.match import SIGNALS
from tiered_memory.recall.query import Question

Points: TypeAlias = NDArray[np.float64]

MEANING, WORDS, NEIGHBOURS, DATE, SPEAKER, SESSION, SOURCE, IMPORTANCE, USE, RECENCY, RERANKER = range(
    len(SIGNALS)
)


@dataclass(slots=True)
class Ranking:
    points: Points  # by signal, then by slot
    by_row: Points  # each passage's points for meaning and words
    coverage: Points  # the share of the question's terms, by rarity, that each slot holds
    trust: float  # in the scope's own statistics, from 0 to 1


@dataclass(slots=True)
class _Found:
    """Where the question's terms occur."""

    shares: Points  # each known term's share of the rarity of all the terms
    terms: NDArray[np.intp]  # for each occurrence, which of those it is
    rows: NDArray[np.intp]  # and where
    scale: float  # brings the shares to unit length, so that words weigh alike in long and short questions


def rank(index: ScopeIndex, question: Question, allowed: NDArray[np.bool_], now: int) -> Ranking:
    trust = index.passages / (index.passages + weights.SMALL_SCOPE)
    fields, links = index.fields, index.links
    found = _find(index, question)
    covered = np.bincount(found.rows, found.shares[found.terms], index.rows).astype(np.float64, copy=False)
    # In a small scope every word is rare, so words count only as far as they cover the question.
    weight = 1 if question.chance.blind else trust**2
    words = covered * (weight + (1 - weight) * covered) * (weights.WORDS * found.scale)
    by_row = _meaning(index, question, trust) + words
    relevance, coverage = best_passage(index, by_row), best_passage(index, covered)
    lent = np.maximum(relevance, 0) * allowed  # what a filter hides lends nothing to those around it

    points = np.zeros((len(SIGNALS), index.slots))
    # The best in a session gets its share too, so that facts and turns stay level. That is its own merit.
    merit = 1 + trust * weights.SESSION * (lent > 0)
    points[WORDS] = best_passage(index, words) * merit
    points[MEANING] = relevance * merit - points[WORDS]
    if index.turns:
        nearby = np.maximum(_nearby_coverage(index, found, allowed) - coverage, 0)
        points[NEIGHBOURS] = nearby * (trust * weights.NEARBY_WORDS * found.scale) + _answers(index, lent)
    if question.periods:
        points[DATE] = weights.DATE * _closeness(fields["at"], question)
    for speaker in _named_speakers(index, question):
        points[SPEAKER] += (links["speaker"] == speaker) * (trust * weights.SPEAKER)
    points[SESSION] = _session(index, lent) * trust
    points[SOURCE] = trust * (links["kind"] if question.asks_assistant else links["kind_and_role"])
    points[IMPORTANCE] = fields["importance"]
    points[USE] = fields["use"]
    half_life = weights.RECENCY_DAYS * DAY
    points[RECENCY] = weights.RECENCY * half_life / (np.abs(fields["at"] - now) + half_life)
    return Ranking(points, by_row, coverage, trust)


def best_passage(index: ScopeIndex, by_row: Points) -> Points:
    """A long memory is as good as its best passage."""
    return by_row if index.rows == index.slots else np.maximum.reduceat(by_row, index.links["first_row"])


def _meaning(index: ScopeIndex, question: Question, trust: float) -> Points:
    """Standard scores, once what the scope's memories have in common is taken out of the question.

    A small scope's mean and spread say little, so they are mixed with those of unrelated texts.
    """
    chance, centre = question.chance, (index.vector_sum / index.passages).astype(np.float32)
    aim = question.aim - np.float32(trust * weights.CENTRE) * centre
    products: Points = index.matrix.dot(aim).astype(np.float64)
    mean = float(centre.dot(aim))
    spread = math.sqrt(max(float(products.dot(products)) / index.passages - mean**2, 0))
    products -= mean - (1 - trust) * (float(centre.dot(question.aim)) - chance.mean)
    products /= max(trust * spread + (1 - trust) * chance.spread, chance.spread / 2)
    return products


def _find(index: ScopeIndex, question: Question) -> _Found:
    known, total = [], 0.0
    for term, weight in sorted(question.terms.items()):
        frequency = index.postings.frequency(term)
        rarity = weight * math.log((index.passages + 1) / (frequency + 0.5))  # as in BM25
        total += rarity
        if frequency:
            known.append((rarity, term))
    known = sorted(known)[-weights.MOST_TERMS :]
    rarities = [rarity for rarity, _ in known]
    terms, rows = index.postings.find([term for _, term in known])
    return _Found(
        np.array([rarity / total for rarity in rarities]), terms, rows, total / math.hypot(1, *rarities)
    )


def _nearby_coverage(index: ScopeIndex, found: _Found, allowed: NDArray[np.bool_]) -> Points:
    """How much of the question is covered by a turn, the two before it and the one after it."""
    slots = index.row_fields["slot"][found.rows]
    visible = allowed[slots]
    terms, slots = found.terms[visible], slots[visible]
    previous, following = index.links["previous"], index.links["next"]
    reached = np.zeros((len(found.shares), index.slots + 1))  # NONE, as an index, is the spare last column
    after = following[slots]
    for turns in (previous[slots], slots, after):
        reached[terms, turns] = 1
    reached[terms[after != NONE], following[after[after != NONE]]] = 1
    coverage: Points = found.shares.dot(reached)[:-1] * index.links["turn"]
    return coverage


def _answers(index: ScopeIndex, relevance: Points) -> Points:
    """An answer often shares no words with the question that the turn before it asked."""
    asked = np.zeros(index.slots + 1)
    asked[:-1] = relevance * index.links["asks"]
    return weights.ANSWER * np.take(asked, index.links["previous"])


def _session(index: ScopeIndex, relevance: Points) -> Points:
    """Each memory gets a share of the lead that the best of those told along with it has."""
    threads = index.links["thread"]
    best = np.zeros(index.threads.numbered + 1)
    np.maximum.at(best, threads, relevance)
    best[NONE] = 0
    lead = np.maximum(best[threads] - relevance, 0)
    points: Points = lead * np.where(index.links["turn"], weights.SESSION, weights.DAY)
    return points


def _named_speakers(index: ScopeIndex, question: Question) -> list[int]:
    """Those with half of their name in the question. "Ana Silva" names her, and not Ana Costa."""
    named: dict[int, list[int]] = {}
    for name, (speaker, _) in index.speakers.members.items():
        if (shared := len(question.words.intersection(name))) and 2 * shared >= len(name):
            named.setdefault(shared, []).append(speaker)
    return named[max(named)] if named else []


def _closeness(at: NDArray[np.int64], question: Question) -> Points:
    """1 within a period that the question names, and fading with the days outside it."""
    distance = np.full(len(at), np.inf)
    for start, end in question.periods:
        outside = np.maximum((at - end) / weights.DAYS_AFTER, (start - at) / weights.DAYS_BEFORE)
        np.minimum(distance, outside / DAY, out=distance)
    return np.where(distance <= 0, 1, weights.NEAR_DATE * np.exp(-distance.clip(0, 50)))
