"""Scoring the shortlists: each candidate's points, whether the gate opens, and what each is worth.

A candidate's points are a weighted sum of its features. The weights are fitted so that a softmax over the
points gives the chance that it is the one which the message needs. The gate is another sum of the same
features, which says whether the message needs any memory at all.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Vectors
from tiered_memory.models.reranker import Reranker
from tiered_memory.reading.reader import SURE
from tiered_memory.recall import discretion, priors
from tiered_memory.recall.features import Shortlist
from tiered_memory.recall.index import Mask, Numbers
from tiered_memory.recall.query import Question
from tiered_memory.recall.weights import FEATURES, Weights
from tiered_memory.text.passages import passage_texts

Points: TypeAlias = NDArray[np.float64]

WORTH = ("one", "share", "gate", "impersonal", "shut*impersonal")

_RERANKED = 30
# Points for one standard deviation of its scores. It is the application's, so cannot be fitted.
_RERANKER = 1.0
_SHUT, _AJAR = 10.0, 0.1  # log odds
_ASKED_ABOUT = 4.0  # standard deviations above chance, from which what is over is shown
_REMARK = 20  # bytes
_WORDS, _COVERAGE, _IN_PERIOD, _TURN, _SPEAKER = map(
    list(FEATURES).index, ("words", "coverage", "in_period", "turn", "speaker")
)


@dataclass(slots=True)
class Scored:
    """A shortlist, with numbers for each of its candidates."""

    shortlist: Shortlist
    parts: Vectors  # by each of match.SIGNALS, then by candidate
    points: Points
    gate: Points  # the log odds that it alone shows the message to need memory
    bears: Mask  # whether anything but its kind speaks for it
    vital: Mask  # whether it must not be missed

    @property
    def is_open(self) -> bool:
        return bool(self.gate.max(initial=-1) > 0)


def score(shortlist: Shortlist, models: Vectors, question: Question, now: int, weights: Weights) -> Scored:
    """`models` are each model's weights, under the question's conditions."""
    columns, rows, features = shortlist.source.index.columns, shortlist.rows, shortlist.features
    _, rank_passage, rank_fact, gate_passage, gate_fact = models
    passages, facts = features[:, : shortlist.passages], features[:, shortlist.passages :]
    importance = columns.importance[rows]

    parts = np.zeros((len(FEATURES) + 4, len(rows)), np.float32)
    np.concatenate([passages * rank_passage[:, None], facts * rank_fact[:, None]], 1, out=parts[:-4])
    parts[-4] = priors.IMPORTANCE * importance
    parts[-3] = columns.use[rows]
    parts[-2] = priors.RECENCY * priors.HALF_LIFE / (np.abs(columns.at[rows] - now) + priors.HALF_LIFE)

    bears = _bears(shortlist, question, weights.least)
    gate = np.concatenate([gate_passage.dot(passages), gate_fact.dot(facts)], dtype=np.float64)
    gate += 4 * priors.IMPORTANCE * np.maximum(importance - 0.5, 0)
    gate[~bears] = -_SHUT
    if question.chance.blind:  # a shared ending or particle is not enough
        is_unmatched = features[_IN_PERIOD] + features[_SPEAKER] == 0
        gate[(features[_WORDS] < weights.worth["blind_words"]) & is_unmatched] = -_SHUT
    has_every_word = features[_COVERAGE] > 0.99
    if question.needs.small_talk >= SURE:
        # It resembles all earlier small talk. But "hello" may be a note's word.
        has_every_word &= features[_TURN] == 0
        gate[:] = -_SHUT
    vital = np.zeros(len(rows), np.bool_)
    if question.needs.personal >= SURE:
        of_facts = slice(shortlist.passages, None)
        vital[of_facts] = discretion.is_vital(shortlist.source.index, rows[of_facts], question)
    gate[has_every_word | vital] = np.maximum(gate[has_every_word | vital], _AJAR)
    return Scored(shortlist, parts, parts.sum(0, np.float64), gate, bears | vital, vital)


def _bears(shortlist: Shortlist, question: Question, least: Mapping[str, float]) -> Mask:
    """Whether something besides its kind speaks for each: its words, its date, its meaning or its subject."""
    features = dict(zip(FEATURES, shortlist.features, strict=True))
    rows, columns = shortlist.rows, shortlist.source.index.columns
    found: Mask = features["words"] + features["in_period"] + features["speaker"] > 0
    found |= (features["asked"] > least["asked"]) | (features["need"] > least["need"])
    if not question.chance.blind:
        # "Sure" and "Noted" mean nothing, and so are a little like everything.
        says_enough = (columns.size[rows] > _REMARK) | (features["turn"] == 0)
        is_known = columns.fact[rows] & (features["turn"] == 0) & bool(question.needs.subjects)
        bar = np.where(is_known, least["note_closeness"], least["closeness"])
        bar[features["over"] > 0] = _ASKED_ABOUT
        found |= says_enough & (features["closeness"] > bar)
    return found


def favour_verbatim(scored: Scored, question: Question) -> None:
    """Whoever searches with a memory's own text wants that memory first, and not the turns around it."""
    shortlist, size = scored.shortlist, len(question.text.encode(errors="replace"))
    sizes = shortlist.source.index.columns.size[shortlist.rows]
    is_same = (shortlist.features[_COVERAGE] > 0.99) & (sizes == size)
    is_same[shortlist.passages :] = False
    if is_same.any():
        lead = scored.points.max() + 1 - scored.points[is_same].max()
        scored.parts[_WORDS, is_same] += lead
        scored.points[is_same] += lead
        if size > _REMARK:
            scored.gate[is_same] = np.maximum(scored.gate[is_same], _AJAR)


def rerank(scopes: Sequence[Scored], reranker: Reranker, question: Question) -> None:
    """Adds the reranker's points to the best passages of all the scopes, and to the facts within them."""
    best: dict[tuple[int, int], str] = {}
    each = (enumerate(scored.points.tolist()) for scored in scopes)
    for _, scope, candidate in sorted((-p, s, c) for s, own in enumerate(each) for c, p in own):
        index, row = scopes[scope].shortlist.source.index, scopes[scope].shortlist.rows.item(candidate)
        entry = index.entry_at(row)
        [best[scope, row]] = passage_texts(entry.text, entry.speaker, [entry.parts[index.columns.part[row]]])
        if len(best) == _RERANKED:
            break
    if len(best) > 1:
        scores = reranker.scores(question.text, list(best.values()))
        points = (scores - scores.min()) * (_RERANKER / (scores.std() or 1))
        for (scope, row), earned in zip(best, points.tolist(), strict=True):
            within = scopes[scope].shortlist.rows == row
            scopes[scope].parts[-1, within] = earned
            scopes[scope].points[within] += earned


def before_reranking(scored: Scored) -> Scored:
    return replace(scored, points=scored.points - scored.parts[-1])


def log_total(scopes: Sequence[Scored]) -> float:
    """The logarithm of the softmax's denominator."""
    return float(np.logaddexp.reduce(np.concatenate([scored.points for scored in scopes])))


def shares(points: Points, total: float, rows: Numbers, is_note: Mask) -> Points:
    """The logarithm of each one's share of the softmax. A note may be a candidate twice, and has both."""
    found = np.exp(points - total)
    if is_note.any():
        _, same = np.unique(rows[is_note], return_inverse=True)
        found[is_note] = np.bincount(same, found[is_note])[same]
    return np.log(found + 1e-300)


def worth_features(share: Points, gate: Points, impersonal: float) -> Points:
    """A row for each of WORTH. An impersonal message is helped only by what would open the gate itself."""
    ones = np.ones(len(share))
    return np.array([ones, share, gate, impersonal * ones, impersonal * np.minimum(gate, 0)])


def worth(scored: Scored, total: float, question: Question, weights: Weights) -> Points:
    """The log odds that showing each candidate gives the model something that it needs."""
    shortlist = scored.shortlist
    share = shares(scored.points, total, shortlist.rows, shortlist.features[_TURN] == 0)
    features = worth_features(share, scored.gate, 1 - question.needs.personal)
    odds: Points = np.dot([weights.worth[name] for name in WORTH], features)
    return odds


def worth_its_room(scored: Scored, odds: Points, room: Points, question: Question, weights: Weights) -> Mask:
    """Whether each candidate earns `room`, its part of the budget, or matches too well to be junk.

    A larger budget says that tokens are cheaper. And the price falls as a scope grows, since the same chance
    then stands further above that of a memory picked at random.
    """
    shortlist, small = scored.shortlist, weights.reading["small_scope"]
    passages, is_turn = shortlist.source.index.passages, shortlist.features[_TURN] > 0
    price = np.where(is_turn, weights.worth["turn_price"], weights.worth["note_price"])
    price *= small / (small + passages)
    # Among a few turns even junk has a fair chance, so one that states no fact must do better.
    price[: shortlist.passages][is_turn[: shortlist.passages]] *= 1 + weights.worth["few_turns"] / passages
    kept: Mask = 1 / (1 + np.exp(-odds.clip(-50, 50))) >= price * np.minimum(room, 1)
    kept[: shortlist.passages] |= scored.gate[: shortlist.passages] >= weights.worth["sure"]
    if question.needs.personal < SURE and scored.gate.max() < weights.worth["wide_open"]:
        kept &= scored.gate > 0  # one chance resemblance must not fill the block
    return kept & scored.bears | scored.vital


def as_score(points: float, weights: Weights) -> float:
    """From 0 to 1, and 0.5 for the points of the weaker memories that a message needs."""
    scaled = (points - weights.worth["half_score"]) / weights.worth["score_spread"]
    return 0.5 + 0.5 * scaled / math.hypot(1, scaled)
