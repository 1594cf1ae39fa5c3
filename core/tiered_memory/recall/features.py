"""What is measured of the passages and facts that might answer a question.

Meaning and words are measured for every passage, against statistics that are summed over all the scopes of
the search. A glance at those makes each scope's shortlist, and the other features are measured only there.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.profile.profile import Profile
from tiered_memory.recall import discretion
from tiered_memory.recall.index import NONE, Mask, Numbers, ScopeIndex
from tiered_memory.recall.postings import term_keys
from tiered_memory.recall.query import Question
from tiered_memory.recall.weights import CONDITIONS, FEATURES, Weights
from tiered_memory.text.dates import DAY

_MOST_TERMS = 24  # of a long question, the rarest
_RARE = 3  # the most passages that a rare term is in, plus one in a hundred
_STANDS_OUT = 3.0  # standard deviations. Where most passages are alike, any other seems to stand far out.
_MOST_FACTS = 48
_MUCH_SPOKEN_OF = 48  # passages with a name
_UNNEEDED = 0.01  # a chance of being needed that is as good as none
_WEEK = 7 * DAY
_ROW = {name: row for row, name in enumerate(FEATURES)}


@dataclass(frozen=True, slots=True)
class Source:
    """One scope of a search."""

    index: ScopeIndex
    profile: Profile
    allowed: Mask  # the rows that the search may return
    current: Mask  # and those of them whose words still hold
    shared: str | None = None  # its name, unless it is the user's own
    has_facts: bool = True  # a shared scope's memories say nothing of the user


@dataclass(slots=True)
class Shortlist:
    """One scope's candidates: passages, and then facts."""

    source: Source
    rows: Numbers  # a note may be both
    passages: int
    vectors: Vectors  # of the rows
    features: Vectors  # by feature, then by candidate
    complete: bool  # no passage was left out


class _Scan(NamedTuple):
    """What is measured of every row of a scope."""

    source: Source
    meaning: Vectors
    held: Vectors  # the summed rarity of the question's terms that it holds
    terms: Numbers  # for each occurrence of one of those, which it is
    holders: Numbers  # and its row
    named: Mask | None  # whether the question names its speaker
    shown: Mask  # whether it may be shown to this question


class Survey:
    """One question, put to every passage of some scopes. None of them may be empty."""

    def __init__(
        self, sources: Sequence[Source], question: Question, weights: Weights, now: int, *, gated: bool = True
    ) -> None:
        self._question, self._now, self._gated = question, now, gated
        indexes = [source.index for source in sources]
        self._passages = sum(index.passages for index in indexes)
        # A small scope's own statistics say little, so they are mixed with those of unrelated texts.
        self._trust = self._passages / (self._passages + weights.reading["small_scope"])
        self._choose_terms(indexes)
        meanings = self._standard_scores(indexes, weights.reading["centring"])
        self._scans = [self._scan(*pair) for pair in zip(sources, meanings, strict=True)]
        needs = question.needs
        of_people = (s.held * (s.source.allowed & ~s.source.index.columns.assistant) for s in self._scans)
        conditions = {
            "always": 1,
            "blind": question.chance.blind,
            "faceless": not needs.subjects,
            "impersonal": 1 - needs.personal,
            "trivia": (1 - needs.personal) ** 12,
            "past_reply": needs.past_reply,
            "looks_back": question.looks_back,
            "named": any(scan.named is not None for scan in self._scans),
            "echo": max(float(held.max()) for held in of_people) / self._all_rarity,
        }
        self.conditions = np.array([conditions[name] for name in CONDITIONS], np.float32)
        self.weights = weights.under(self.conditions)

    def shortlists(
        self, depth: int, least_similarity: float | None = None, *, discreet: bool = True
    ) -> list[Shortlist]:
        """About `depth` passages of each scope, and the facts of the user's own."""
        pools = (scan.shown if discreet else scan.source.allowed for scan in self._scans)
        pairs = zip(self._scans, pools, strict=True)
        return [self._shortlist(*pair, depth, least_similarity) for pair in pairs]

    def shown(self, source: Source) -> Mask:
        """The rows that may be shown: they still hold, and are not too private for the question."""
        return next((scan.shown for scan in self._scans if scan.source is source), source.current)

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
        self._rare_names, self._is_about_another = None, False  # who is much spoken of, and not the user
        if names := self._question.names:
            is_rare = frequencies <= _RARE + self._passages // 100
            is_name = np.array([term in names for term in terms], np.bool_)
            self._rare_names = (is_name & is_rare)[known]
            self._is_about_another = bool((is_name & (frequencies > _MUCH_SPOKEN_OF)).any())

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
        shown, named = source.current, _named_speakers(source.index, self._question)
        if self._gated and source.shared is None:
            shown = discretion.without_private(source.index, shown, self._question, held / self._all_rarity)
        return _Scan(source, meaning, held, terms, holders, named, shown)

    def _shortlist(self, scan: _Scan, allowed: Mask, depth: int, least_similarity: float | None) -> Shortlist:
        source, meaning, held, terms, holders, named, _ = scan
        index, question = source.index, self._question
        columns, glance = index.columns, dict(zip(FEATURES, self.weights[0].tolist(), strict=True))
        match = glance["meaning"] * meaning + glance["words"] / self._length * held
        timing = _timing(columns.at, question)

        pool = allowed
        if least_similarity is not None:
            pool = allowed & (index.matrix.dot(question.vector) >= least_similarity)
        facts = self._facts(source, pool if named is None else pool & named, match)
        pool = pool & ~columns.noticed
        rows = pool.nonzero()[0]
        complete = len(rows) <= depth
        if not complete:
            points = match + np.float32(glance["assistant"]) * columns.assistant
            for name, values in timing.items():
                points += glance[name] * values
            if named is not None:
                points += np.float32(glance["speaker"]) * named
            rows = _with_neighbours(index, _best(points[rows], rows, depth), pool)
        passages, rows = len(rows), np.concatenate([rows, facts])

        vectors, words, turn = index.matrix.take(rows, 0), held[rows], columns.turn[rows]
        size = columns.size[rows]
        turns = int(np.count_nonzero(allowed & columns.turn))
        closeness = question.closeness(vectors)
        likeness = np.minimum(meaning[rows], closeness + _STANDS_OUT)
        found = {
            "one": 1,
            "meaning": likeness,
            "note_meaning": likeness * ~turn,
            "closeness": closeness,
            "words": words / self._length,
            "covered": words / self._all_rarity,
            "coverage": np.square(words / self._all_rarity),
            "turn": turn,
            "length": np.log(size / 100 + 0.25),
            "lasting": columns.confidence[rows] * turn,
            "over": columns.over_at[rows] <= self._now,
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
            previous, following = columns.previous[rows], columns.next[rows]
            holds = np.zeros((len(lent), len(self._keys)), np.bool_)
            holds[holders, terms] = allowed[holders]
            earlier = np.where(previous == NONE, NONE, columns.previous[previous])
            nearby = holds.take((previous, earlier, following), 0).any(0) & ~holds.take(rows, 0)
            found |= {
                "nearby_words": nearby.dot(self._rarities / self._length),
                "before": lent[previous],
                "asked": lent[previous] * columns.asks[previous],
                "after": lent[following],
                "assistant": columns.assistant[rows],
                "question": columns.ends_asking[rows],
                "opening": turn * 3 / (3 + columns.place[rows]),  # news comes early in a conversation
            }

        features = np.zeros((len(FEATURES), len(rows)), np.float32)
        for name, values in found.items():
            features[_ROW[name]] = values
        if len(facts):
            confidence, need = columns.confidence[facts], discretion.need(index, facts, question)
            of_facts = {
                "subject": np.log(need + _UNNEEDED) - math.log(_UNNEEDED),
                "need": need,
                "confidence": confidence,
                "certainty": -np.log(1.02 - confidence),
            }
            for name, values in of_facts.items():
                features[_ROW[name], passages:] = values
        return Shortlist(source, rows, passages, vectors, features, complete)

    def _facts(self, source: Source, pool: Mask, match: Vectors) -> Numbers:
        """Those that bear most on the request. One that has run out can be found only as a passage."""
        columns = source.index.columns
        if not source.has_facts:
            return np.empty(0, np.intp)
        rows = (pool & columns.fact & (columns.over_at > self._now)).nonzero()[0]
        if self._is_about_another:
            rows = rows[discretion.is_vital(source.index, rows, self._question)]
        if len(rows) <= _MOST_FACTS:
            return rows
        need = discretion.need(source.index, rows, self._question)
        return _best(match[rows] + np.log(need + _UNNEEDED), rows, _MOST_FACTS)


def _best(points: Vectors, rows: Numbers, count: int) -> Numbers:
    """Best first. Of equals, the later row comes first."""
    top = (points >= np.partition(points, -count)[-count]).nonzero()[0]
    best: Numbers = rows[top[points[top].argsort(kind="stable")[: -count - 1 : -1]]]
    return best


def _with_neighbours(index: ScopeIndex, rows: Numbers, pool: Mask) -> Numbers:
    """An answer often shares nothing with the question, so the turns around the best join them."""
    chosen, best = np.zeros(len(pool) + 1, np.bool_), rows[: len(rows) // 4]
    for some in (rows, index.columns.previous[best], index.columns.next[best]):
        chosen[some] = True
    found: Numbers = (chosen[:-1] & pool).nonzero()[0]
    return found


def _named_speakers(index: ScopeIndex, question: Question) -> Mask | None:
    """The rows of those with half of their name in the question. "Ana Silva" names her, and not Ana Costa."""
    shared = Counter(person for word in question.words & index.names.keys() for person in index.names[word])
    named = {speaker: count for (speaker, parts), count in shared.items() if 2 * count >= parts}
    if not named:
        return None
    most, is_named = max(named.values()), np.zeros(len(index.speakers) + 1, np.bool_)
    is_named[[speaker for speaker, count in named.items() if count == most]] = True
    return is_named[index.columns.speaker]


def _timing(at: Numbers, question: Question) -> dict[str, Vectors]:
    """Whether each row is in a period that the question names, or how soon after one."""
    if not question.periods:
        return {}
    inside, after = np.zeros((2, len(at)), np.float32)
    for start, end in question.periods:
        late = ((at - end) / _WEEK).astype(np.float32)
        inside[(late < 0) & (start <= at)] = 1
        np.maximum(after, (late >= 0) / np.square(1 + np.abs(late)), out=after)
    return {"in_period": inside, "after_period": after * (1 - inside)}
