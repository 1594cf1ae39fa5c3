"""Fitting linear models over an embedder's vectors, with numpy alone. Training and first use share this."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Vectors
from tiered_memory.facts.wording import cues, pack_lines, unpack_lines

Arrays: TypeAlias = dict[str, NDArray[Any]]

# What each model tells apart.
CLASSES = {
    "statement": ("nothing", "fact", "instruction", "session_rule", "withdrawal"),
    "change": ("no", "yes"),
    "forget": ("no", "yes"),
    "request": ("impersonal", "personal", "about_user", "small_talk", "past_reply", "follow_up"),
}
UNUSED = -1  # as a label: the example teaches this model nothing
_PENALTIES = {"with_words": 1.0, "alone": 0.3, "facet": 0.12, "needs": 0.25}
_UNPENALISED = 10.0  # a column times this is all but free of the penalty


class Examples(NamedTuple):
    texts: Sequence[str]
    labels: Arrays  # for each of CLASSES, and for "facet" and "needs", a class for each text
    logits: Arrays  # for each of CLASSES, from a word model that had not seen the text
    pairs: NDArray[np.int32]  # rows of an older fact and a newer, and whether the newer replaces it
    related: Vectors  # for a request on each facet, how much of each facet it needs

    def pack(self) -> Arrays:
        labels = {f"labels_{name}": array.astype(np.int16) for name, array in self.labels.items()}
        logits = {f"logits_{name}": array.astype(np.float16) for name, array in self.logits.items()}
        return {
            "texts": pack_lines(self.texts),
            "pairs": self.pairs,
            "related": self.related,
            **labels,
            **logits,
        }

    @classmethod
    def unpack(cls, arrays: Arrays) -> "Examples":
        labels = {name: arrays[f"labels_{name}"] for name in (*CLASSES, "facet", "needs")}
        logits = {name: arrays[f"logits_{name}"] for name in CLASSES}
        return cls(unpack_lines(arrays["texts"]), labels, logits, arrays["pairs"], arrays["related"])


def softmax(logits: Vectors) -> Vectors:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Vectors = powers / powers.sum(-1, keepdims=True)
    return shares


def inputs(centred: Vectors, signs: Any, logits: Vectors | None = None) -> Vectors:
    """What a model reads of some texts: their vectors, their cues and, if given, what their words say."""
    extra = np.array([(*own, 1) for own in signs], np.float32)
    if logits is None:
        return np.concatenate([centred, extra], 1)
    said = logits - logits.sum(1, keepdims=True) / logits.shape[1]
    return np.concatenate([centred, extra * np.float32(_UNPENALISED), said], 1)


def pair_inputs(cosines: Vectors, overlaps: Vectors, changes: Any) -> Vectors:
    """What tells that one fact replaces another: like meaning, the same facets, and words of change."""
    return np.stack(np.broadcast_arrays(cosines, overlaps, changes, np.float32(1)), axis=1)


def fit(examples: Examples, vectors: Vectors, shift: Vectors) -> Arrays:
    """Every model's weights for one embedder. `shift` takes a text's vector to its vector as a query."""
    centre = vectors.mean(0)
    spread = np.sqrt(np.square(vectors - centre).sum(1).mean())
    centred = (vectors - centre) / spread  # so that one penalty suits every embedder
    as_queries = centred + shift / spread
    signs = np.array([cues(text) for text in examples.texts])
    fitted: Arrays = {"centre": centre, "spread": np.array(spread), "related": examples.related}
    for name in CLASSES:
        labels, rows = examples.labels[name], as_queries if name == "request" else centred
        both = inputs(rows, signs, examples.logits[name])
        fitted[f"{name}_with_words"] = regress(both, labels, _PENALTIES["with_words"])
        fitted[f"{name}_alone"] = regress(inputs(rows, signs), labels, _PENALTIES["alone"])
    for name, rows in (("facet", centred), ("needs", as_queries)):
        fitted[name] = regress(rows, examples.labels[name], _PENALTIES[name])

    old, new, replaces = examples.pairs.T
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    facets = np.sqrt(softmax(centred @ fitted["facet"]))
    changes = softmax(inputs(centred, signs, examples.logits["change"]) @ fitted["change_with_words"])[:, 1]
    pairs = pair_inputs(np.vecdot(units[old], units[new]), np.vecdot(facets[old], facets[new]), changes[new])
    fitted["replaces"] = regress(pairs, replaces, 0.05)
    return fitted


def regress(rows: Vectors, labels: NDArray[Any], penalty: float) -> Vectors:
    """Multinomial logistic regression."""
    used = labels != UNUSED
    rows = rows[used].astype(np.float32)
    return descend(lambda weights: rows @ weights, rows.T.__matmul__, rows.shape[1], labels[used], penalty)


def descend(
    forward: Callable[[Vectors], Vectors],
    backward: Callable[[Vectors], Vectors],
    size: int,
    labels: NDArray[Any],
    penalty: float,
) -> Vectors:
    """Minimises the log loss of `forward`, whose transpose is `backward`, by L-BFGS."""
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]

    def loss(weights: Vectors) -> tuple[float, Vectors]:
        shares = softmax(forward(weights))
        missed = -np.log(np.vecdot(shares, targets) + 1e-30).sum(dtype=np.float64)
        gradient = backward(shares - targets) + np.float32(penalty) * weights
        return float(missed + penalty / 2 * np.vdot(weights, weights)), gradient

    weights = np.zeros((size, targets.shape[1]), np.float32)
    value, gradient = loss(weights)
    history: list[tuple[Vectors, Vectors]] = []
    for _ in range(150):
        step = -_direction(gradient, history)
        while (trial := loss(weights + step))[0] > value and np.abs(step).max() > 1e-6:
            step /= 2
        if value - trial[0] < 1e-6 * value:
            break
        history = [*history[-9:], (step, trial[1] - gradient)]
        weights, (value, gradient) = weights + step, trial
    return weights


def _direction(gradient: Vectors, history: Sequence[tuple[Vectors, Vectors]]) -> Vectors:
    """The gradient, corrected for the curvature that the last steps showed."""
    if not history:
        return gradient / np.float32(np.linalg.norm(gradient) + 1e-12)
    direction, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= shares[-1] * change
    step, change = history[-1]
    direction *= np.vdot(step, change) / np.vdot(change, change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += step * (share - np.vdot(change, direction) / np.vdot(step, change))
    return direction
