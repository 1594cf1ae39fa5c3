"""The fitted numbers, which `python -m training.ranking` writes to weights.json.

Each model is a weighted sum of features. A weight named "words*blind" is added to that of "words" as far as
the condition `blind` holds for the question.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tiered_memory.entry import Vectors

FILE = Path(__file__).with_name("weights.json")

# Each feature, and the signal in `Hit.why` that it counts towards. features.py says what they measure.
FEATURES = {
    **dict.fromkeys(("meaning", "note_meaning", "closeness"), "meaning"),
    **dict.fromkeys(("words", "covered", "coverage", "rare_name"), "words"),
    **dict.fromkeys(("nearby_words", "asked", "before", "after"), "neighbours"),
    **dict.fromkeys(("session", "day"), "session"),
    "speaker": "speaker",
    **dict.fromkeys(("in_period", "after_period"), "date"),
    **dict.fromkeys(("subject", "need", "confidence", "certainty", "lasting", "over"), "fact"),
    **dict.fromkeys(("one", "turn", "assistant", "question", "opening", "length", "crowd"), "source"),
}
CONDITIONS = (
    "always",
    "blind",  # the embedder cannot read the message
    "faceless",  # what the message needs to know of the user cannot be told
    "impersonal",  # its answer does not depend on who asks
    "trivia",  # and that is all but certain
    "past_reply",  # it asks what the assistant said
    "looks_back",  # it names a period that is past
    "named",  # it names a speaker
    "echo",  # one memory holds most of its words
)
# The first makes the shortlist. The others come in pairs: for a passage, and for a fact within one.
MODELS = ("glance", "rank_passage", "rank_fact", "gate_passage", "gate_fact")


class Weights:
    def __init__(self, fitted: Mapping[str, Any]) -> None:
        self.reading: Mapping[str, float] = fitted["reading"]
        self.worth: Mapping[str, float] = fitted["worth"]
        self.least: Mapping[str, float] = fitted["least"]
        self._table = np.zeros((len(MODELS), len(FEATURES), len(CONDITIONS)), np.float32)
        for number, model in enumerate(MODELS):
            for term, weight in fitted[model].items():
                self._table[(number, *place(term))] = weight

    def under(self, conditions: Vectors) -> Vectors:
        """For one question, each model's weight for each feature."""
        return self._table @ conditions


def place(term: str) -> tuple[int, int]:
    """The numbers of a weight's feature and condition."""
    feature, _, condition = term.partition("*")
    return list(FEATURES).index(feature), CONDITIONS.index(condition or "always")


@functools.cache
def shipped() -> Weights:
    return Weights(json.loads(FILE.read_text(encoding="utf-8")))
