"""What callers get back: records, hits and prompt blocks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, StrEnum
from functools import cached_property
from typing import Any, Final

from pydantic import BaseModel, ConfigDict, Field

from tiered_memory.display import html, tables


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


class Record(BaseModel):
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
    # Set by `remember_episode`, and spelt out in `text`.
    event: str | None = Field(default=None, repr=False)
    context: str | None = Field(default=None, repr=False)
    outcome: str | None = Field(default=None, repr=False)
    participants: list[str] | None = Field(default=None, repr=False)
    # Set on request. A long memory gives the vector of its first passage.
    embedding: list[float] | None = Field(default=None, repr=False)

    def _repr_html_(self) -> str:
        return html.render(tables.details(self))


class Hit(Record):
    """A recalled memory.

    `score` runs from 0 to 1 and compares across tiers, `similarity` is the cosine, and `why` is each
    signal's share of the score. `excerpt` is the part of `text` that matched: all of a short memory.
    """

    score: float
    similarity: float
    why: dict[str, float]
    excerpt: str = Field(repr=False)

    def _repr_html_(self) -> str:
        return html.render(tables.hits([self]))


@dataclass(frozen=True)
class Context:
    """A block for a prompt. `tokens` counts `text` and never exceeds `budget`; `hits` are best first."""

    text: str
    tokens: int
    budget: int
    _hits: Callable[[], list[Hit]] = field(repr=False, compare=False)
    _refit: Callable[[int], "Context"] = field(repr=False, compare=False)

    @cached_property
    def hits(self) -> list[Hit]:
        """Made on first use, since most callers want only the text."""
        return self._hits()

    def within(self, budget: int) -> "Context":
        """This block without its weakest memories, so that it fits a smaller budget."""
        return self if budget >= self.budget else self._refit(max(budget, 0))

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return html.render(tables.context(self), prompt=self.text)
