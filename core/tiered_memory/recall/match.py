"""A memory that a search found."""

from dataclasses import dataclass

from tiered_memory.entry import Entry, Span


@dataclass(slots=True)
class Match:
    entry: Entry
    span: Span  # the part of its text to show
    score: float
    similarity: float
    why: dict[str, float]  # each signal's share of the score

    @property
    def excerpt(self) -> str:
        start, end = self.span
        return self.entry.text if self.span == whole(self.entry) else self.entry.text[start:end].strip()


def whole(entry: Entry) -> Span:
    return entry.spans[0][0], entry.spans[-1][1]
