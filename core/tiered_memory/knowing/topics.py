"""Which memories are about a topic, such as "my medication".

A first pass scores each memory against the topic. A second pass adds those that resemble what the first
found, which is how "my medication" reaches a later message that only names the drug. Each pass is a logistic
model, fitted by `training/topics.py`.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from itertools import islice
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.engine import Engine, Snapshot
from tiered_memory.entry import Entry, Vectors
from tiered_memory.facts.classifiers import classifiers
from tiered_memory.knowing.exchanges import exchanges
from tiered_memory.models.embedder import Embedder
from tiered_memory.text.terms import names, stems, terms, words
from tiered_memory.threads import unforked

Column: TypeAlias = NDArray[np.float64]  # a number for each memory
Features: TypeAlias = dict[str, Column]

_MOST_SEEDS: Final = 5
_MOST_WORDS: Final = 80  # of the seeds, since each is embedded
_TOPIC_CHARACTERS: Final = 1_000


@unforked
def about(engine: Engine, snapshot: Snapshot, topic: str, entries: Sequence[Entry]) -> set[str]:
    """The ids of those of `entries` that are about the topic."""
    if not entries:
        return set()
    engine.check_embedder_of(snapshot)
    search = TopicSearch(topic, entries, list(map(snapshot.vectors, entries)), engine.options.embedder)
    return {
        entry.id for entry, is_about in zip(entries, search.verdicts(_weights()), strict=True) if is_about
    }


class TopicSearch:
    """`vectors` has those of each entry's passages. A memory is as near as its nearest passage."""

    def __init__(
        self, topic: str, entries: Sequence[Entry], vectors: Sequence[Vectors], embedder: Embedder
    ) -> None:
        self._topic, self._entries, self._embedder = topic[:_TOPIC_CHARACTERS], entries, embedder
        self._vector, self._baseline = embedder.query(self._topic), embedder.calibration().baseline
        # A sentence said in passing is nearer to its topic than the passage around it is.
        self._vectors = [
            own if entry.statement_vectors is None else np.vstack([own, entry.statement_vectors])
            for entry, own in zip(entries, vectors, strict=True)
        ]
        self._matrix = np.vstack(self._vectors)
        self._first_rows = np.cumsum([0, *map(len, self._vectors[:-1])])
        passages = ([entry.text[start:end] for start, end in entry.spans] for entry in entries)
        self._terms = [[terms(text, words(text)) for text in texts] for texts in passages]
        self._held = [set[str]().union(*own) for own in self._terms]
        self._is_reply = np.array([entry.voice == "assistant" for entry in entries])

    def verdicts(self, weights: Mapping[str, Mapping[str, float]]) -> NDArray[np.bool_]:
        first = self.first_pass()
        odds = log_odds(first, weights["first"])
        second = self.second_pass(odds)
        likely = (odds > 0) | (log_odds(second, weights["second"]) > 0)
        # To miss the very words that were asked for would be the worse mistake.
        is_near = first["meaning"] > weights["spelt_out"]["meaning"]
        spelt_out = (first["words"] == 1) & is_near
        # A reply goes with its message. By itself it counts only if it repeats what the user said.
        telling = second["telling_word"] > weights["repeats"]["telling_word"]
        repeats = telling | ((second["same_name"] > 0) & (likely | is_near))
        found: NDArray[np.bool_] = spelt_out | np.where(self._is_reply, repeats, likely)
        return found

    def first_pass(self) -> Features:
        wanted = terms(self._topic, words(self._topic))
        shared = np.array([max(len(wanted & found) for found in own) for own in self._terms])
        models = classifiers(self._embedder, fit=any(entry.statements for entry in self._entries))
        facets = models.facets(self._matrix) @ models.facets(self._vector[None])[0]
        meaning = self._nearness(self._vector)
        facet = np.maximum.reduceat(facets, self._first_rows)
        return {
            "meaning": meaning,
            "words": shared / (len(wanted) or 1),
            "facet": facet,
            # When some memory is very near the topic, it is one thing, not everything of its kind.
            "facet_if_narrow": facet * meaning.max(),
            "reply_meaning": meaning[self._replies()],
        }

    def second_pass(self, odds: Column) -> Features:
        """How each memory stands to the seeds, which are the surest of the first pass."""
        order = np.argsort(-odds, kind="stable")
        seeds = order[(odds[order] > 0) & ~self._is_reply[order]][:_MOST_SEEDS].tolist()
        vectors = [own[np.argmax(own @ self._vector)] for own in map(self._vectors.__getitem__, seeds)]
        nearness = np.zeros_like(odds)
        for seed, vector in zip(seeds, vectors, strict=True):
            nearness = np.maximum(nearness, self._nearness(vector) * (np.arange(len(odds)) != seed))
        passages = list(map(self._nearest_passage, seeds))
        named = {name for text in passages for name in names(text)}
        return {
            "first_pass": odds,
            "near_a_seed": nearness,
            "telling_word": self._telling_words(passages, np.array([self._vector, *vectors])),
            "same_name": np.array([float(not named.isdisjoint(held)) for held in self._held]),
        }

    def _telling_words(self, passages: Sequence[str], subjects: Vectors) -> Column:
        """How much of the subject lies in a word shared with the seeds, as it does in a drug's name."""
        found = {stem: word for text in passages for word in words(text) for stem in stems([word])}
        if not (found := dict(islice(found.items(), _MOST_WORDS))):
            return np.zeros(len(self._held))
        cosines = (self._embedder.documents(list(found.values())) @ subjects.T).max(1)
        telling = dict(zip(found, self._above_chance(cosines).tolist(), strict=True))
        return np.array(
            [max(map(telling.__getitem__, held & telling.keys()), default=0.0) for held in self._held]
        )

    def _nearest_passage(self, row: int) -> str:
        entry = self._entries[row]
        start, end = entry.spans[int(np.argmax(self._vectors[row][: len(entry.spans)] @ self._vector))]
        return entry.text[start:end]

    def _nearness(self, vector: Vectors) -> Column:
        return self._above_chance(np.maximum.reduceat(self._matrix @ vector, self._first_rows))

    def _above_chance(self, cosines: Vectors) -> Column:
        """0 for unrelated texts and 1 for the same text, whatever the embedder."""
        return (cosines.astype(np.float64) - self._baseline) / max(1 - self._baseline, 0.01)

    def _replies(self) -> list[int]:
        """For each memory, the row of its reply, or its own if it has none."""
        rows = {entry.id: row for row, entry in enumerate(self._entries)}
        replies = list(range(len(rows)))
        for exchange in exchanges(self._entries):
            for message in exchange.messages[-1:] if exchange.replies else ():
                replies[rows[message.id]] = rows[exchange.replies[0].id]
        return replies


def log_odds(features: Features, weights: Mapping[str, float]) -> Column:
    return np.asarray(sum(weights[name] * column for name, column in features.items()) + weights["bias"])


@functools.cache
def _weights() -> dict[str, dict[str, float]]:
    weights: dict[str, dict[str, float]] = json.loads(
        resources.files(__package__).joinpath("topics.json").read_bytes()
    )
    return weights
