"""What callers get back: records, hits and prompt blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, StrEnum
from functools import cached_property, singledispatch
from typing import Any, Final, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field


@singledispatch
def as_html(result: object) -> str | None:
    """How a notebook shows a result. `display` registers each kind, so nothing here has to import it."""
    return None


class Shown:
    def _repr_html_(self) -> str | None:
        return as_html(self)


class Tier(StrEnum):
    """Where a memory lives. A tier equals its name, and `long_term` is another name for `semantic`."""

    WORKING = "working"
    SHORT_TERM = "short_term"
    SEMANTIC = "semantic"
    EPISODIC = "episodic"
    PROCEDURAL = "procedural"

    @classmethod
    def _missing_(cls, value: object) -> "Tier | None":
        return cls.SEMANTIC if value == "long_term" else None


class AllScopes(Enum):
    ALL_SCOPES = "ALL_SCOPES"

    def __repr__(self) -> str:
        return self.name


ALL_SCOPES: Final = AllScopes.ALL_SCOPES

Whose: TypeAlias = str | AllScopes | None
FactKind: TypeAlias = Literal["fact", "instruction"]
Origin: TypeAlias = Literal["chat", "application"]
"""A chat's turns and what came of them, or what the application stored itself."""


class Record(BaseModel, Shown):
    """One version of one memory. Times are in UTC; `at` is when it happened."""

    model_config = ConfigDict(frozen=True)

    id: str
    text: str
    tier: Tier
    scope: str | None
    importance: float
    metadata: dict[str, Any]
    speaker: str | None
    session: str | None
    at: datetime
    created_at: datetime
    accessed_at: datetime | None
    access_count: int
    reinforcements: int
    expires_at: datetime | None
    pinned: bool
    # The user asked to forget it. It is never recalled, until `update(id, withheld=False)` restores it.
    withheld: bool = False
    origin: Origin = Field(default="application", repr=False)
    # Set by `remember_episode`, and spelt out in `text`.
    event: str | None = Field(default=None, repr=False)
    context: str | None = Field(default=None, repr=False)
    outcome: str | None = Field(default=None, repr=False)
    participants: list[str] | None = Field(default=None, repr=False)
    # Set on request. A long memory gives the vector of its first passage.
    embedding: list[float] | None = Field(default=None, repr=False)


class Hit(Record):
    """A recalled memory.

    `score` runs from 0 to 1 and compares across tiers, `similarity` is the cosine, and `why` is each
    signal's share of the score. `excerpt` is the part of `text` that matched: all of a short memory.
    """

    score: float
    similarity: float
    why: dict[str, float]
    excerpt: str = Field(repr=False)


class Miss(Hit):
    """A memory that came near to being recalled. `reason` says what kept it out."""

    reason: str


class Fact(BaseModel, Shown):
    """Something known of a user. `mentions` has the ids of the memories that state it, oldest first.

    `text` is from the one that is its `source`, and `replaces` is the text of the older value, if any. In a
    group, `speaker` says whose it is. A temporary fact holds `until` a time.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    text: str
    kind: FactKind
    at: datetime
    source: str
    replaces: str | None = None
    speaker: str | None = None
    pinned: bool = False
    mentions: list[str] = Field(default_factory=list)
    topic: str = "other"
    until: datetime | None = None


@dataclass(frozen=True)
class Context(Shown):
    """A block for a prompt. `tokens` counts `text` and never exceeds `budget`; `hits` are best first."""

    text: str
    tokens: int
    budget: int
    _hits: Callable[[], list[Hit]] = field(repr=False, compare=False)
    _refit: Callable[[int], "Context"] = field(repr=False, compare=False)
    _scope_is_empty: bool = field(default=False, repr=False, compare=False, kw_only=True)

    @cached_property
    def hits(self) -> list[Hit]:
        """Made on first use, since most callers want only the text."""
        return self._hits()

    def within(self, budget: int) -> "Context":
        """This block without its weakest memories, so that it fits a smaller budget."""
        return self if budget >= self.budget else self._refit(max(budget, 0))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Explanation(Context):
    """The block that `context` would give, and the nearest `misses`, best first."""

    misses: list[Miss]

    @classmethod
    def of(cls, context: Context, misses: list[Miss]) -> Self:
        block = context.text, context.tokens, context.budget, context._hits, context._refit
        return cls(*block, misses, _scope_is_empty=context._scope_is_empty)


# Lists and dicts that a notebook shows as tables. They equal plain ones.


class Hits(list[Hit], Shown):
    def __init__(self, hits: Iterable[Hit] = (), *, scope_is_empty: bool = False) -> None:
        super().__init__(hits)
        self.scope_is_empty = scope_is_empty


class Records(list[Record], Shown):
    """`now` is the store's time when they were read, from which their ages are counted."""

    def __init__(self, records: Iterable[Record], now: datetime | None = None) -> None:
        super().__init__(records)
        self.now = now or datetime.now(UTC)  # `dataclasses.asdict` rebuilds a list from its items alone


class History(Records):
    pass


class Facts(list[Fact], Shown):
    pass


class Stats(dict[str | None, dict[str, int]], Shown):
    pass


class RecordStream(Iterator[Record], Shown):
    """Records, read as they are asked for. Showing them reads them afresh, and uses none of them up."""

    def __init__(self, read: Callable[[], Iterator[Record]], now: datetime) -> None:
        self.read, self.now, self._records = read, now, read()

    def __next__(self) -> Record:
        return next(self._records)
