"""From labelled questions to weights, by Newton's method with a ridge."""

import random
from dataclasses import dataclass

import numpy as np

from benchmarks.scoring import evidence_in, has_quote, letters
from tiered_memory.entry import to_micros
from tiered_memory.recall import ranking
from tiered_memory.recall.features import Survey
from tiered_memory.recall.weights import CONDITIONS, FEATURES, place
from training.ranking.scopes import UNRELATED

# Which weights each model has. Few depend on `named`, since only a few invented friends would teach them.
TERMS = {
    "glance": """
        meaning meaning*blind words words*blind speaker in_period after_period
        assistant assistant*past_reply
    """,
    "rank_passage": """
        meaning meaning*blind note_meaning
        words words*blind words*echo words*impersonal coverage rare_name
        nearby_words asked before*past_reply after
        session day day*impersonal speaker
        in_period in_period*echo after_period
        turn assistant assistant*past_reply assistant*impersonal question opening length lasting over
    """,
    "rank_fact": """
        one one*impersonal one*faceless one*named one*echo turn length
        meaning meaning*blind meaning*impersonal words coverage
        in_period subject subject*impersonal need confidence certainty
    """,
    "gate_passage": """
        one one*blind one*impersonal one*trivia one*named crowd closeness closeness*blind
        words covered covered*blind rare_name in_period*looks_back
    """,
    "gate_fact": """
        one one*impersonal one*faceless one*blind closeness closeness*blind subject need crowd
    """,
}
RIDGE = {"glance": 0.3, "rank": 0.3, "gate": 0.1}
MISSED = 30  # how much worse a shut gate is for a question than an open one for an unrelated message
STEPS = 14
DEPTH = 128
LINES = 6  # evidence that is likely to be among this many lines needs no more points


@dataclass
class Case:
    """One message's candidates."""

    features: np.ndarray
    conditions: np.ndarray
    rows: np.ndarray
    passages: int
    shows: np.ndarray  # by piece of evidence, then by candidate. It has no rows for an unrelated message.
    counts: (
        np.ndarray
    )  # which candidates are judged: an old value leads to the new one, so is neither right nor wrong
    holding: np.ndarray  # as `shows`, but with the passages whose facts would be enough
    weight: float = 1.0

    def design(self, model, terms):
        """By candidate, then by weight. A model that comes as a pair has the weights of both."""
        if model == "glance":
            return self._products(terms[model])[: self.passages]
        passage, fact = (self._products(terms[f"{model}_{kind}"]) for kind in ("passage", "fact"))
        passage[self.passages :], fact[: self.passages] = 0, 0
        return np.hstack([passage, fact])

    def _products(self, places):
        features, conditions = places
        return self.features[features].T * self.conditions[conditions]


def cases(data, weights):
    """A set's questions, and some unrelated messages. A larger set weighs more, but not in proportion."""
    rng, asked, unrelated = random.Random(0), [], []
    for scope in data.scopes:
        texts = {item["id"]: item["text"] for item in scope["items"]}
        asked += [_case(data, scope, question, texts, weights) for question in scope["questions"]]
        messages = rng.sample(UNRELATED, min(max(100 // len(data.scopes), 2), len(UNRELATED)))
        messages += scope.get("impersonal", ())
        unrelated += [_case(data, scope, {"q": text, "evidence": []}, texts, weights) for text in messages]
    for group in (asked, unrelated):
        for case in group:
            case.weight = 40 * data.weight * len(asked) ** 0.25 / len(group)
    for case in unrelated:  # opening the gate in vain wastes little where there is little to show
        case.weight *= min(case.passages / 20, 1) ** 0.5
    return [case for case in asked + unrelated if case.passages]


def _case(data, scope, question, texts, weights):
    source, search = data.search(scope, question, weights)
    survey = Survey([source], search.question, weights, to_micros(search.calendar.clock))
    [shortlist] = survey.shortlists(DEPTH)
    index, size = source.index, len(shortlist.rows)
    shows = np.zeros((len(question.get("quotes") or question["evidence"]), size), bool)
    counts, answer = np.ones(size, bool), letters(question.get("answer") or "")
    has_answer = np.zeros(size, bool)
    for candidate, row in enumerate(shortlist.rows.tolist()):
        entry = index.entry_at(row)
        if entry.id in question["evidence"] or question.get("stale"):
            shown = letters(entry.text[slice(*entry.parts[index.columns.part[row]])])
            shows[:, candidate] = evidence_in(shown, question, texts)
            counts[candidate] = not any(has_quote(shown, old) for old in question.get("stale") or ())
            has_answer[candidate] = len(answer) > 3 and answer in shown
    for shown_by in shows:  # of a long memory's passages, the one with the answer is meant
        if (shown_by & has_answer).any() and not question.get("quotes"):
            shown_by &= has_answer
    holding = shows.copy()
    columns, rows = index.columns, shortlist.rows
    holders = rows - columns.part[rows] + columns.holder[rows]
    for shown_by in shows:  # where a fact is enough, the rest of its turn is not needed
        enough = holders[shown_by & columns.noticed[rows]]
        shown_by[: shortlist.passages] &= ~np.isin(rows[: shortlist.passages], enough)
    return Case(
        shortlist.features, survey.conditions, shortlist.rows, shortlist.passages, shows, counts, holding
    )


class Stack:
    """The designs of many cases, one above another."""

    def __init__(self, designs):
        self.matrix = np.vstack(designs)
        self.sizes = np.array([len(design) for design in designs])
        self.starts = self.sizes.cumsum() - self.sizes

    def softmax(self, points):
        """Within each case, and the logarithm of each one's denominator."""
        tops = np.maximum.reduceat(points, self.starts)
        raised = np.exp(points - tops.repeat(self.sizes))
        sums = np.add.reduceat(raised, self.starts)
        return raised / sums.repeat(self.sizes), tops + np.log(sums)

    def means(self, chances):
        return np.add.reduceat(self.matrix * chances[:, None].astype(np.float32), self.starts)


def listwise(model, all_cases, terms):
    """Makes each piece of evidence likely under a softmax. Any candidate that shows it will do.

    A block has several lines, so a piece counts for less once it is sure of one.
    """
    designs, right, owners, piece_weights = [], [], [], []
    for case in all_cases:
        design = case.design(model, terms)
        shows = (case.holding if model == "glance" else case.shows)[:, : len(design)]
        if pieces := [design[shown_by] for shown_by in shows if shown_by.any()]:
            right += pieces
            owners += [len(designs)] * len(pieces)
            piece_weights += [case.weight / len(shows)] * len(pieces)
            designs.append(design[case.counts[: len(design)] | shows.any(0)])
    every, right = Stack(designs), Stack(right)
    fitted, ridge = np.zeros(every.matrix.shape[1], np.float32), RIDGE[model]
    for step in range(STEPS):
        (chances, totals), (right_chances, right_totals) = (
            s.softmax(s.matrix @ fitted) for s in (every, right)
        )
        pulls = piece_weights / (1 + (LINES - 1) * np.exp(right_totals - totals[owners]))
        weights, expected = np.bincount(owners, pulls), every.means(chances)
        slope = pulls @ right.means(right_chances) - weights @ expected - ridge * fitted
        mass = chances * weights.repeat(every.sizes)
        heavy = mass > mass.mean() / 20  # the rest hardly bend it
        scaled = every.matrix[heavy] * np.sqrt(mass[heavy], dtype=np.float32)[:, None]
        centred = expected * np.sqrt(weights)[:, None]
        curvature = scaled.T @ scaled - 0.9 * centred.T @ centred + ridge * np.eye(len(fitted))
        fitted += np.linalg.solve(curvature, slope) * min(0.3 + 0.2 * step, 1)
    return fitted


def gate(all_cases, terms, rank):
    """A logistic model of the best candidate: does the message need any memory?"""

    def is_telling(case):
        """Opening the gate is no use to a question whose evidence ranks too low to be shown."""
        order = np.argsort(-(case.design("rank", terms) @ rank))
        evidence = case.shows.any(0)[order[: min(2 * LINES, (len(order) + 1) // 2)]]
        return evidence.any() or not len(case.shows)

    all_cases = list(filter(is_telling, all_cases))
    every = Stack([case.design("gate", terms) for case in all_cases])
    labels = np.array([len(case.shows) > 0 for case in all_cases])
    weights = np.array([case.weight for case in all_cases]) * np.where(labels, MISSED, 1)
    # To begin with, a question's best candidates are those that show its evidence.
    chances, _ = every.softmax(
        np.concatenate(
            [
                20.0 * case.shows.any(0) + case.features[list(FEATURES).index("closeness")]
                for case in all_cases
            ]
        )
    )
    fitted = np.zeros(every.matrix.shape[1])
    for sharpness in (1, 1, 2, 2, 4, 4, 8, 8):
        fitted = logistic(every.means(chances), labels, weights, RIDGE["gate"])
        chances, _ = every.softmax(sharpness * (every.matrix @ fitted.astype(np.float32)))
    return fitted


def logistic(inputs, labels, weights, ridge):
    fitted = np.zeros(inputs.shape[1])
    for _ in range(12):
        chances = 1 / (1 + np.exp(-(inputs @ fitted).clip(-30, 30)))
        curvature = (inputs.T * (weights * chances * (1 - chances))) @ inputs + ridge * np.eye(len(fitted))
        fitted += np.linalg.solve(curvature, (weights * (labels - chances)) @ inputs - ridge * fitted)
    return fitted


def worth(all_cases, terms, rank, gated):
    """The chance that a candidate shows evidence, once the gate has opened; and the scale of scores."""
    inputs, labels, weights, needed, gates = [], [], [], [], []
    for case in all_cases:
        points, odds = case.design("rank", terms) @ rank, case.design("gate", terms) @ gated
        if odds.max() > 0:
            is_note, shows = case.features[list(FEATURES).index("turn")] == 0, case.shows.any(0)
            found = ranking.shares(points, np.logaddexp.reduce(points), case.rows, is_note)
            impersonal = case.conditions[CONDITIONS.index("impersonal")]
            inputs.append(ranking.worth_features(found, odds, impersonal).T[case.counts])
            labels.append(shows[case.counts])
            weights.append(np.full(len(labels[-1]), case.weight))
            needed += points[shows].tolist()
            gates += odds[: case.passages][shows[: case.passages]].tolist()
    fitted = logistic(np.vstack(inputs), np.concatenate(labels), np.concatenate(weights), 1e-3)
    low, high = np.quantile(needed, [0.1, 0.9])
    scales = {"sure": np.quantile(gates, 0.6), "half_score": low, "score_spread": high - low}
    return dict(zip(ranking.WORTH, fitted, strict=True)) | scales


def fit(all_cases, before, chosen=None):
    """New weights. Those that are searched for rather than solved for stay as in `before`."""
    names = {model: terms.split() for model, terms in (chosen or TERMS).items()}
    terms = {model: tuple(map(list, zip(*map(place, own), strict=True))) for model, own in names.items()}
    glance, rank = listwise("glance", all_cases, terms), listwise("rank", all_cases, terms)
    gated = gate(all_cases, terms, rank)
    solved = iter(np.concatenate([glance, rank, gated]).tolist())
    fitted = {model: {name: next(solved) for name in own} for model, own in names.items()}
    fitted["worth"] = before["worth"] | worth(all_cases, terms, rank, gated)
    return before | {
        model: {name: round(float(w), 3) for name, w in own.items()} for model, own in fitted.items()
    }
