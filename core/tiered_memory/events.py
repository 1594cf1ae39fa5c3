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


@dataclass(frozen=True)
class Erasure:
    """What `erase` did. As a string, it says so in words."""

    deleted: int
    bytes_erased: bool  # False if the store's files are out of reach, as on Chroma Cloud
    other_items: list[tuple[str, ...]]  # namespaces of items that bear the user's name, and were kept

    def __str__(self) -> str:
        said = f"Memories and items deleted: {self.deleted:,}. "
        if self.bytes_erased:
            said += "No byte of them is left in the store."
        else:
            said += "Their bytes could not be reached, and may remain in the server's files."
        if self.other_items:
            kept = ", ".join(".".join(namespace) for namespace in self.other_items)
            said += f" These item namespaces bear the same name, and were kept: {kept}."
        return said
