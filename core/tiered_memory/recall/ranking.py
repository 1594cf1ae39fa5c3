"""Each signal's points for every memory in a scope."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.recall import weights
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.index import NONE, ScopeIndex
from tiered_memory.recall.query import Question

Points: TypeAlias = NDArray[np.float64]

# The first six come from the question's content. The rest only put what those found in order.
SIGNALS = (
    *("meaning", "words", "neighbours", "date", "speaker", "session"),
    *("source", "importance", "use", "recency", "reranker"),
)
MEANING, WORDS, NEIGHBOURS, DATE, SPEAKER, SESSION, SOURCE, IMPORTANCE, USE, RECENCY, RERANKER = range(
    len(SIGNALS)
)


@dataclass(slots=True)
class Ranking:
    points: Points  # by signal, then by slot
    by_row: Points  # each passage's points for meaning and words
    coverage: Points  # the share of the question's terms, by rarity, that each slot holds
    trust: float  # in the scope's own statistics, from 0 to 1


def rank(index: ScopeIndex, question: Question, allowed: NDArray[np.bool_], now: int) -> Ranking:
    trust = index.passages / (index.passages + weights.SMALL_SCOPE)
    fields, links = index.fields, index.links
    points = np.zeros((len(SIGNALS), index.slots))
    held, nearby, norm, total = _words(index, question, allowed)
    # In a small scope every word is rare, so words count only as far as they cover the question.
    words = held * (trust**2 + held * ((1 - trust**2) / total)) * (weights.WORDS / norm)
    by_row = _meaning(index, question, trust) + words
    held = best_passage(index, held)
    relevance = best_passage(index, by_row)
    points[WORDS] = best_passage(index, words)
    points[MEANING] = relevance - points[WORDS]
    lent = np.maximum(relevance, 0) * allowed  # what a filter hides lends nothing to its neighbours
    points[NEIGHBOURS] = np.maximum(nearby - held, 0) * (trust * weights.NEARBY_WORDS / norm) + _answers(
        index, lent
    )
    points[SESSION] = _session(index, lent) * (trust * weights.SESSION)
    if question.periods:
        points[DATE] = weights.DATE * _closeness(fields["at"], question)
    if index.speakers.members:
        points[SPEAKER] = trust * weights.SPEAKER * _named_speaker(index, question)
    points[SOURCE] = links["kind"]
    if not question.asks_assistant:
        points[SOURCE] += weights.NOT_ASSISTANT * ~links["assistant"]
    points[SOURCE] *= trust
    points[IMPORTANCE] = weights.IMPORTANCE * fields["importance"]
    points[USE] = fields["use"]
    points[RECENCY] = weights.RECENCY / (1 + np.abs(now - fields["at"]) / (weights.RECENCY_DAYS * DAY))
    return Ranking(points, by_row, held / total, trust)


def best_passage(index: ScopeIndex, by_row: Points) -> Points:
    """A long memory is as good as its best passage."""
    return by_row if index.rows == index.slots else np.maximum.reduceat(by_row, index.links["first_row"])


def _meaning(index: ScopeIndex, question: Question, trust: float) -> Points:
    """Standard scores, once what the scope's memories have in common is taken out of the question.

    A small scope's mean and spread say little, so they are mixed with those of unrelated texts.
    """
    centre = index.vector_sum / index.passages
    aim = question.aim - trust * centre
    products = (index.matrix @ aim.astype(np.float32)).astype(np.float64)
    mean = float(centre @ aim)
    spread = math.sqrt(max(float(products @ products) / index.passages - mean * mean, 0))
    by_chance = mean - float(centre @ question.aim) + question.chance.mean
    products -= trust * mean + (1 - trust) * by_chance
    products /= max(trust * spread + (1 - trust) * question.chance.spread, question.chance.spread / 2)
    return products


def _words(
    index: ScopeIndex, question: Question, allowed: NDArray[np.bool_]
) -> tuple[Points, Points, float, float]:
    """The summed rarity of the question's terms in each row, and in each slot's stretch of conversation.

    Then the length of the known terms' rarities as a vector, and the sum over all terms.
    """
    frequencies = {term: index.postings.frequency(term) for term in question.terms}
    rarity = {
        term: question.terms[term] * math.log((index.passages + 1) / (frequency + 0.5))
        for term, frequency in frequencies.items()
    }
    known = sorted((term for term in rarity if frequencies[term]), key=lambda term: (-rarity[term], term))
    del known[weights.MOST_TERMS :]
    total = sum(rarity.values()) or 1.0
    if not known:
        return np.zeros(index.rows), np.zeros(index.slots), 1.0, total
    rarities = np.array([rarity[term] for term in known])
    which, rows = index.postings.find(known)
    held = np.bincount(rows, rarities[which], index.rows).astype(np.float64, copy=False)
    slots = index.row_fields["slot"][rows]
    visible = allowed[slots]
    which, slots = which[visible], slots[visible]
    # A term reaches the turn before its own, and the two after. NONE, as an index, is the spare last column.
    following = index.links["next"]
    reach = np.zeros((len(known), index.slots + 1))
    after = following[slots]
    for turns in (
        index.links["previous"][slots],
        slots,
        after,
        np.where(after == NONE, NONE, following[after]),
    ):
        reach[which, turns] = 1
    nearby = (rarities @ reach)[:-1] * index.links["turn"]
    return held, nearby, math.hypot(1, *rarities.tolist()), total


def _answers(index: ScopeIndex, relevance: Points) -> Points:
    """An answer often shares no words with the question that the turn before it asked."""
    asked = np.zeros(index.slots + 1)
    np.multiply(relevance, index.links["asks"], out=asked[:-1])
    return weights.ANSWER * asked.take(index.links["previous"])


def _session(index: ScopeIndex, relevance: Points) -> Points:
    threads = index.links["thread"]
    best = np.zeros(index.threads.numbered + 1)
    np.maximum.at(best, threads, relevance)
    best[-1] = 0
    return np.maximum(best.take(threads), relevance)


def _named_speaker(index: ScopeIndex, question: Question) -> Points:
    named = np.zeros(index.speakers.numbered + 1)
    shared = {
        number: len(question.words.intersection(name))
        for name, (number, _) in index.speakers.members.items()
        if name and 2 * len(question.words.intersection(name)) >= len(name)
    }
    most = max(shared.values(), default=0)  # "Ana Silva" names her, and not Ana Costa
    named[[number for number, count in shared.items() if count == most]] = 1
    return named.take(index.links["speaker"])


def _closeness(at: NDArray[np.int64], question: Question) -> Points:
    """1 within a period that the question names, fading outside it."""
    distance = np.full(len(at), np.inf)
    for start, end in question.periods:
        outside = np.maximum((at - end) / weights.DAYS_AFTER, (start - at) / weights.DAYS_BEFORE)
        np.minimum(distance, outside, out=distance)
    return np.where(distance <= 0, 1, 0.8 * np.exp(-distance.clip(0, 50 * DAY) / DAY))
