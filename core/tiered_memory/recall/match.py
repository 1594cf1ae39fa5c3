"""A memory that a search found."""

from dataclasses import dataclass, field

from tiered_memory.entry import Entry, Span, Vectors


@dataclass(slots=True)
class Match:
    entry: Entry
    span: Span  # the part of its text to show
    score: float
    similarity: float
    why: dict[str, float]
    vector: Vectors | None = field(default=None, compare=False, repr=False)

    @property
    def excerpt(self) -> str:
        return self.entry.text[self.span[0] : self.span[1]]
