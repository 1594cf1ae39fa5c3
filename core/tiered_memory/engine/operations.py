"""What can be done to a scope, as data. A commit applies a list of these: all of them show, or none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypedDict

from tiered_memory.entry import Hold, Mention, Role, Stale, Versions
from tiered_memory.events import EventKind
from tiered_memory.filters import Filter
from tiered_memory.notes import Note


class Marks(TypedDict, total=False):
    """The fields of an entry that no note can set."""

    episode: str
    role: Role | None
    by_model: bool
    source: str | None
    withheld: bool
    holds: tuple[Hold, ...]
    stale: tuple[Stale, ...]
    mentions: tuple[Mention, ...] | None


@dataclass(frozen=True)
class Remember:
    """Store a note. A text said again is reinforced, and a new text under an old id is a new version."""

    note: Note
    marks: Marks = field(default_factory=Marks)
    before: str | None = None  # what a message answers, if that may not be stored


@dataclass(frozen=True)
class Revise:
    """Change some of a note's fields, already screened. The memory must exist."""

    id: str
    given: Mapping[str, Any]


@dataclass(frozen=True)
class Rewrite:
    """Replace a memory's words and facts, with no trace of the old ones. It keeps its place in its chat."""

    id: str
    text: str


@dataclass(frozen=True)
class Amend:
    """Change a memory's versions as the profile says. It comes last, once the commit's new words are read."""

    id: str
    change: Callable[[Versions], Versions]
    event: EventKind


@dataclass(frozen=True)
class Read:
    """Read the memories that were stored without a reading."""


@dataclass(frozen=True)
class Promote:
    """Move a memory up one tier. It must exist."""

    id: str


@dataclass(frozen=True)
class Delete:
    id: str


@dataclass(frozen=True)
class EndSession:
    """Archive a session's turns, promote its important scratch and drop the rest."""

    session: str


@dataclass(frozen=True)
class Merge:
    """Add those of an exported memory's versions that the scope lacks."""

    versions: Versions


@dataclass(frozen=True)
class Clear:
    """Delete every memory that matches. If any does, void other objects' scratch and unfinished learning."""

    filter: Filter
    matches_learning: bool = False  # a fact that is still being learned counts as a match


@dataclass(frozen=True)
class Consolidate:
    """Save the recalls that were counted in RAM, then expire, promote and evict what is due."""


@dataclass(frozen=True)
class Retire:
    """Take the oldest memories out of the working tier: upwards if they matter, or else for good."""

    count: int


@dataclass(frozen=True)
class IfAbsent:
    """The commit does nothing if this memory exists."""

    id: str


@dataclass(frozen=True)
class IfPresent:
    """The commit does nothing unless this memory exists, and is not withheld."""

    id: str


Edit: TypeAlias = Remember | Revise | Rewrite | Merge | Promote | Delete
Operation: TypeAlias = Edit | Amend | Read | EndSession | Clear | Consolidate | Retire | IfAbsent | IfPresent
