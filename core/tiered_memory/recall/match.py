"""A memory that a search found."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiered_memory.entry import Entry, Span

# The first six come from the question's content. The rest only put what those found in order.
SIGNALS = (
    *("meaning", "words", "neighbours", "date", "speaker", "session"),
    *("source", "importance", "use", "recency", "reranker"),
)


@dataclass(slots=True, eq=False)
class Match:
    entry: Entry
    span: Span  # the part of its text to show
    score: float
    similarity: float
    points: Sequence[float]  # for each of SIGNALS
    follows: Entry | None = None  # the turn before it in its conversation

    @property
    def why(self) -> dict[str, float]:
        """The score, shared out among the signals that spoke for it."""
        earned = {signal: points for signal, points in zip(SIGNALS, self.points, strict=True) if points > 0}
        scale = self.score / sum(earned.values())
        return {signal: points * scale for signal, points in earned.items()}

    @property
    def excerpt(self) -> str:
        start, end = self.span
        return self.entry.text if self.span == whole(self.entry) else self.entry.text[start:end].strip()


def only(signal: str) -> tuple[float, ...]:
    """The points of a match that one signal found."""
    return tuple(float(each == signal) for each in SIGNALS)


def whole(entry: Entry) -> Span:
    return entry.spans[0][0], entry.spans[-1][1]
