"""What is measured of the passages and facts that might answer a question.

Meaning and words are measured for every passage, against statistics that are summed over all the scopes of
the search. A glance at those makes each scope's shortlist, and the other features are measured only there.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.facts.nearby import Nearby
from tiered_memory.facts.profile import Known, Profile
from tiered_memory.recall.index import NONE, Mask, Numbers, ScopeIndex
from tiered_memory.recall.postings import term_keys
from tiered_memory.recall.query import Question
from tiered_memory.recall.weights import CONDITIONS, FEATURES, Weights
from tiered_memory.text.dates import DAY

_MOST_TERMS = 24  # of a long question, the rarest
_RARE = 3  # the most passages that a rare term is in, plus one in a hundred
_WEEK = 7 * DAY
_ROW = {name: row for row, name in enumerate(FEATURES)}


@dataclass(frozen=True, slots=True)
class Source:
    """One scope of a search."""

    index: ScopeIndex
    profile: Profile
    allowed: Mask  # the rows that the search may return
    shared: str | None = None  # its name, unless it is the user's own


@dataclass(slots=True)
class Shortlist:
    """One scope's candidates: passages, and then facts."""

    source: Source
    rows: Numbers  # for a fact, that of the passage which holds it
    facts: list[Known]
    vectors: Vectors  # of the rows
    features: Vectors  # by feature, then by candidate
    complete: bool  # no passage was left out

    @property
    def passages(self) -> int:
        return len(self.rows) - len(self.facts)


class _Scan(NamedTuple):
    """What is measured of every row of a scope."""

    source: Source
    meaning: Vectors
    held: Vectors  # the summed rarity of the question's terms that it holds
    terms: Numbers  # for each occurrence of one of those, which it is
    holders: Numbers  # and its row
    named: Mask | None  # whether the question names its speaker


class Survey:
    """One question, put to every passage of some scopes. None of them may be empty."""

    def __init__(self, sources: Sequence[Source], question: Question, weights: Weights) -> None:
        self._question = question
        self._nearby: dict[str | None, Nearby] = {}
        indexes = [source.index for source in sources]
        self._passages = sum(index.passages for index in indexes)
        # A small scope's own statistics say little, so they are mixed with those of unrelated texts.
        self._trust = self._passages / (self._passages + weights.reading["small_scope"])
        self._choose_terms(indexes)
        meanings = self._standard_scores(indexes, weights.reading["centring"])
        self._scans = [self._scan(*pair) for pair in zip(sources, meanings, strict=True)]
        request = question.request
        conditions = {
            "always": 1,
            "small": 1 - self._trust,
            "blind": question.chance.blind,
            "faceless": not request.facets.any(),
            "impersonal": 1 - request.personal,
            "trivia": (1 - request.personal) ** 12,
            "past_reply": request.past_reply,
            "looks_back": question.looks_back,
            "named": any(scan.named is not None for scan in self._scans),
            "echo": max(
                float(
                    scan.held.max(where=scan.source.allowed & ~scan.source.index.columns.assistant, initial=0)
                )
                for scan in self._scans
            )
            / self._all_rarity,
        }
        self.conditions = np.array([conditions[name] for name in CONDITIONS], np.float32)
        self.weights = weights.under(self.conditions)

    def shortlists(self, depth: int, least_similarity: float | None = None) -> list[Shortlist]:
        """About `depth` passages of each scope, and the facts of the user's own."""
        return [self._shortlist(scan, depth, least_similarity) for scan in self._scans]

    def nearby(self, source: Source) -> Nearby | None:
        """A scope's facts that are nearest to the question, unless the embedder cannot read it."""
        if source.shared not in self._nearby and not self._question.chance.blind:
            self._nearby[source.shared] = Nearby(source.profile, self._question.request)
        return self._nearby.get(source.shared)

    def _choose_terms(self, indexes: Sequence[ScopeIndex]) -> None:
        terms = sorted(self._question.terms)
        keys = term_keys(terms)
        frequencies = sum(index.postings.frequencies(keys) for index in indexes)
        counts = np.array([self._question.terms[term] for term in terms])
        rarities = counts * np.log((self._passages + 1) / (frequencies + 0.5))  # as in BM25
        known = np.flatnonzero(frequencies)
        if len(known) > _MOST_TERMS:
            known = known[rarities[known].argsort(kind="stable")[-_MOST_TERMS:]]
        known = known[keys[known].argsort()]
        self._keys, self._rarities = keys[known], rarities[known]
        # Brought to unit length, so that words weigh alike in long and short questions.
        self._length = math.hypot(1, *self._rarities.tolist())
        self._all_rarity = float(rarities.sum()) or 1.0
        self._rare_names = None
        if names := self._question.names:
            is_rare = frequencies <= _RARE + self._passages // 100
            self._rare_names = (np.array([term in names for term in terms]) & is_rare)[known]

    def _standard_scores(self, indexes: Sequence[ScopeIndex], centring: float) -> list[Vectors]:
        """Of each passage's cosine, once part of what all passages share is taken out of the question."""
        question, trust, chance = self._question, self._trust, self._question.chance
        centre = np.asarray(sum(index.vector_sum for index in indexes) / self._passages, np.float32)
        aim = question.aim - np.float32(trust * centring) * centre
        products = [index.matrix.dot(aim) for index in indexes]
        mean, squares = float(centre.dot(aim)), 0.0
        for index, own in zip(indexes, products, strict=True):
            own -= mean
            if index.passages < len(own):
                own *= index.columns.live
            squares += float(own.dot(own))
        spread = trust * math.sqrt(squares / self._passages) + (1 - trust) * chance.spread
        for own in products:
            own += (1 - trust) * (float(centre.dot(question.aim)) - chance.mean)
            own /= max(spread, chance.spread / 2)
        return products

    def _scan(self, source: Source, meaning: Vectors) -> _Scan:
        terms, holders = source.index.postings.find(self._keys)
        held = np.bincount(holders, self._rarities[terms], len(meaning)).astype(np.float32)
        return _Scan(source, meaning, held, terms, holders, _named_speakers(source.index, self._question))

    def _shortlist(self, scan: _Scan, depth: int, least_similarity: float | None) -> Shortlist:
        source, meaning, held, terms, holders, named = scan
        index, allowed, question = source.index, source.allowed, self._question
        columns, glance = index.columns, dict(zip(FEATURES, self.weights[0].tolist(), strict=True))
        match = glance["meaning"] * meaning + glance["words"] / self._length * held
        timing = _timing(columns.at, question)

        pool = (
            allowed
            if least_similarity is None
            else allowed & (index.matrix.dot(question.vector) >= least_similarity)
        )
        rows = pool.nonzero()[0]
        complete = len(rows) <= depth
        if not complete:
            points = match + np.float32(glance["assistant"]) * columns.assistant
            for name, values in timing.items():
                points += glance[name] * values
            if named is not None:
                points += np.float32(glance["speaker"]) * named
            rows = _with_neighbours(index, _best(points[rows], rows, depth), pool)
        facts, fact_rows, cosines, subjects = self._facts(source, pool)
        passages, rows = len(rows), np.concatenate([rows, fact_rows])

        vectors, words, turn = index.matrix[rows], held[rows], columns.turn[rows]
        size = columns.size[rows]
        turns = int(np.count_nonzero(allowed & columns.turn))
        found = {
            "one": 1,
            "meaning": meaning[rows],
            "high_meaning": np.square(np.maximum(meaning[rows], 0)) / 4,
            "note_meaning": meaning[rows] * ~turn,
            "closeness": (vectors.dot(question.aim) - question.chance.mean) / question.chance.spread,
            "words": words / self._length,
            "covered": words / self._all_rarity,
            "coverage": np.square(words / self._all_rarity),
            "density": words / np.sqrt(size / 100 + 0.25) / self._length,
            "turn": turn,
            "length": np.log(size / 100 + 0.25),
            "lasting": columns.lasting[rows],
            # The best of many unrelated memories scores higher. Notes and turns are counted apart.
            "crowd": np.where(turn, math.log1p(turns), math.log1p(np.count_nonzero(allowed) - turns)),
            **{name: values[rows] for name, values in timing.items()},
        }
        if named is not None:
            found["speaker"] = named[rows]
        if self._rare_names is not None:
            found["rare_name"] = np.bincount(holders, self._rare_names[terms], len(meaning))[rows] > 0

        lent = np.zeros(len(match) + 1, np.float32)  # NONE, as an index, is the spare last one
        np.multiply(np.maximum(match, 0), allowed, out=lent[:-1])  # what a filter hides lends nothing
        best = np.zeros(len(index.threads) + 1, np.float32)
        np.maximum.at(best, columns.thread[rows], lent[rows])
        best[NONE] = 0
        lead = np.maximum(best[columns.thread[rows]] - lent[rows], 0)
        found["session"], found["day"] = lead * turn, lead * ~turn
        if turns:
            links = index.links
            previous, following = links.previous[rows], links.next[rows]
            holds = np.zeros((len(lent), len(self._keys)), np.bool_)
            holds[holders, terms] = allowed[holders]
            earlier = np.where(previous == NONE, NONE, links.previous[previous])
            nearby = (holds[previous] | holds[earlier] | holds[following]) & ~holds[rows]
            found |= {
                "nearby_words": nearby.dot(self._rarities / self._length),
                "before": lent[previous],
                "asked": lent[previous] * columns.asks[previous],
                "after": lent[following],
                "assistant": columns.assistant[rows],
                "question": columns.ends_asking[rows],
                "opening": turn * 3 / (3 + links.place[rows]),  # news comes early in a conversation
            }

        features = np.zeros((len(FEATURES), len(rows)), np.float32)
        for name, values in found.items():
            features[_ROW[name]] = values
        if facts:
            confidence, chance = np.array([fact.confidence for fact in facts]), question.calibration
            of_facts = {
                "fact_meaning": (cosines - chance.baseline) / max(chance.spread, 1e-3),
                "subject": subjects,
                "confidence": confidence,
                "certainty": -np.log(1.02 - confidence),
                "length": np.log(np.array([fact.span[1] - fact.span[0] for fact in facts]) / 100 + 0.25),
            }
            for name, values in of_facts.items():
                features[_ROW[name], passages:] = values
        return Shortlist(source, rows, facts, vectors, features, complete)

    def _facts(self, source: Source, pool: Mask) -> tuple[list[Known], Numbers, Vectors, Vectors]:
        """Those that bear most on the request, with the row, cosine and likeness of subject of each."""
        if source.shared is not None or not (nearby := self.nearby(source)):
            return [], np.empty(0, np.intp), np.empty(0, np.float32), np.empty(0, np.float32)
        rows = np.array([source.index.row_at(f.entry.key, f.span[0]) for f in nearby.facts], np.intp)
        kept = pool[rows]
        return list(compress(nearby.facts, kept)), rows[kept], nearby.cosines[kept], nearby.subjects[kept]


def _best(points: Vectors, rows: Numbers, count: int) -> Numbers:
    """Best first. Of equals, the later row comes first."""
    top = (points >= np.partition(points, -count)[-count]).nonzero()[0]
    best: Numbers = rows[top[points[top].argsort(kind="stable")[: -count - 1 : -1]]]
    return best


def _with_neighbours(index: ScopeIndex, rows: Numbers, pool: Mask) -> Numbers:
    """An answer often shares nothing with the question, so the turns around the best join them."""
    chosen, best = np.zeros(len(pool) + 1, np.bool_), rows[: len(rows) // 4]
    for some in (rows, index.links.previous[best], index.links.next[best]):
        chosen[some] = True
    found: Numbers = (chosen[:-1] & pool).nonzero()[0]
    return found


def _named_speakers(index: ScopeIndex, question: Question) -> Mask | None:
    """The rows of those with half of their name in the question. "Ana Silva" names her, and not Ana Costa."""
    shared = Counter(
        person for word in question.words.intersection(index.names) for person in index.names[word]
    )
    named = {speaker: count for (speaker, parts), count in shared.items() if 2 * count >= parts}
    if not named:
        return None
    most, is_named = max(named.values()), np.zeros(len(index.speakers) + 1, np.bool_)
    is_named[[speaker for speaker, count in named.items() if count == most]] = True
    return is_named[index.columns.speaker]


def _timing(at: Numbers, question: Question) -> dict[str, Vectors]:
    """Whether each row is in a period that the question names, or how soon after or before one."""
    if not question.periods:
        return {}
    inside, after, before = np.zeros((3, len(at)), np.float32)
    for start, end in question.periods:
        late, early = ((at - end) / _WEEK).astype(np.float32), ((start - at) / _WEEK).astype(np.float32)
        inside[(late < 0) & (early <= 0)] = 1
        np.maximum(after, (late >= 0) / np.square(1 + np.abs(late)), out=after)
        np.maximum(before, (early > 0) / np.square(1 + np.abs(early)), out=before)
    return {"in_period": inside, "after_period": after * (1 - inside), "before_period": before * (1 - inside)}
