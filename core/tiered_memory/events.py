"""What a store reports about its work. Nothing here holds a memory's text."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tiered_memory.records import Shown, Tier

EventKind: TypeAlias = Literal["remember", "recall", "promote", "expire", "forget", "withhold"]


@dataclass(frozen=True)
class Event:
    """One operation in one scope. `duration` is in seconds, and `tokens` is set by `context`."""

    kind: EventKind
    namespace: str | None
    scope: str | None
    ids: list[str]
    duration: float
    tokens: int | None = None


@dataclass(frozen=True)
class Move:
    """A memory that left the tier `source`, for the tier `target` or, when that is None, for good."""

    id: str
    scope: str | None
    source: Tier
    target: Tier | None


@dataclass(frozen=True)
class Consolidation(Shown):
    """`expired` ran out of time. `evicted` were deleted by a retention rule."""

    promoted: list[Move] = field(default_factory=list)
    expired: list[Move] = field(default_factory=list)
    evicted: list[Move] = field(default_factory=list)
