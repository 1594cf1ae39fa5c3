"""A memory that a search found."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tiered_memory.entry import Entry, Span, Vectors
from tiered_memory.profile.known import Telling, tellings_in
from tiered_memory.reading import secrets
from tiered_memory.recall.index import Key
from tiered_memory.recall.weights import FEATURES
from tiered_memory.threads import once

# Which signal each of a candidate's points counts towards: its features', and then these.
SIGNALS = (*FEATURES.values(), "importance", "use", "recency", "reranker")

Identity = tuple[str | None, Key, Span | None]


@dataclass(eq=False)
class Match:
    """What is worked out `once` follows from its entry, span, facts and kind, so those are set first."""

    entry: Entry
    span: Span  # the part of its text to show
    score: float
    similarity: float
    points: Vectors | Mapping[str, float]  # for each of SIGNALS, or for the signals that brought it
    day: int  # on which it happened, in the user's calendar
    shared: str | None = None  # the scope that it comes from, unless that is the user's own
    follows: Key | None = None  # the turn before it in its conversation
    facts: tuple[Telling, ...] = ()  # if only these statements within the span are to be shown
    is_instruction: bool = False  # it is shown as what the user asked for
    may_grow: bool = False  # more of the text may be shown, if there is room
    redacts: bool = True  # secrets that a chat left in the text are not shown
    needs: tuple["Match", ...] = ()  # what it is never shown without: its question, and newer values

    @property
    def is_fact(self) -> bool:
        return bool(self.facts)

    @once
    def identity(self) -> Identity:
        """A block has one line for each. An instruction has its own, apart from the rest of its turn."""
        return self.shared, self.entry.key, self.span if self.is_instruction else None

    @once
    def told(self) -> Sequence[Telling]:
        """The facts that it shows."""
        return self.facts or [told for told in tellings_in(self.entry) if overlap(told.span, self.span)]

    @once
    def place(self) -> tuple[bool, bool, int, str, int, int, str, Span]:
        """Where it comes in a block: instructions, then pinned memories, then the rest as they happened."""
        entry, is_data = self.entry, not self.is_instruction
        part = is_data, not (entry.pinned and is_data), self.day
        return *part, self.shared or "", entry.at, entry.seq, entry.id, self.span

    @property
    def why(self) -> dict[str, float]:
        """The score, shared out among the signals that spoke for it."""
        totals: dict[str, float] = defaultdict(float)
        own = self.points
        pairs = own.items() if isinstance(own, Mapping) else zip(SIGNALS, own.tolist(), strict=True)
        for signal, points in pairs:
            totals[signal] += points
        earned = {signal: points for signal, points in totals.items() if points > 0}
        scale = self.score / sum(earned.values())
        return {signal: points * scale for signal, points in earned.items()}

    @property
    def excerpt(self) -> str:
        if self.facts:
            return " … ".join(f"{fact.said.question} {self.text(fact.span)}".strip() for fact in self.facts)
        return self.text() if self.span == whole(self.entry) else self.text(self.span).strip()

    def text(self, span: Span | None = None) -> str:
        """All of it or a span, as it may be shown."""
        return secrets.shown(self.entry, span) if self.redacts else self.entry.text[slice(*span or (None,))]

    def joined(self, other: "Match") -> "Match | None":
        """One line for two parts of a memory. None if that would uncover words which must not be shown."""
        facts = {fact.span: fact for fact in (*self.facts, *other.facts) if self.facts and other.facts}
        if not (facts or self.may_grow or other.may_grow or overlap(self.span, other.span)):
            return None
        return replace(
            self if self.score >= other.score else other,
            span=cover(self.span, other.span),
            facts=tuple(facts[each] for each in sorted(facts)),
            may_grow=self.may_grow or other.may_grow,
            needs=self.needs + other.needs,
        )


def whole(entry: Entry) -> Span:
    return entry.spans[0][0], entry.spans[-1][1]


def holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def overlap(a: Span, b: Span) -> bool:
    return a[0] < b[1] and b[0] < a[1]


def cover(a: Span, b: Span) -> Span:
    return min(a[0], b[0]), max(a[1], b[1])
