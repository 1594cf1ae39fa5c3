"""The numbers that shape a store's behaviour."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tiered_memory.arguments import Count, Duration, Fraction
from tiered_memory.records import Tier


class Retention(BaseModel):
    """What consolidation keeps of one tier, in each scope. Age is counted from a memory's `at`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_age: Duration | None = None
    max_count: Count | None = None


class Settings(BaseModel):
    """Durations are timedeltas or seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    k: Count = 5
    """Hits that `recall` returns."""
    default_importance: Fraction = 0.3
    importance_threshold: Fraction = 0.5
    """The importance at which a working memory moves to short-term."""
    semantic_importance: Fraction = 0.8
    """The importance at which a short-term memory moves to semantic."""
    semantic_recalls: Annotated[Count, Field(ge=1)] = 3
    """The number of recalls after which a short-term memory moves to semantic."""
    working_limit: Annotated[Count, Field(ge=1)] = 100
    """Working memories in one scope."""
    working_total_limit: Annotated[Count, Field(ge=1)] = 10_000
    """Working memories in all scopes together."""
    short_term_retention: Duration = timedelta(hours=24)
    consolidation_interval: Duration | None = timedelta(minutes=10)
    """None leaves consolidation to `consolidate()` and `close()`."""
    retention: dict[Tier, Retention] = Field(default_factory=dict)
    shards: Annotated[Count, Field(ge=1, le=1024)] | None = 16
    """Collections in a new store, or None for one a scope. An existing store keeps its own number."""
    cache_bytes: Count = 256 * 2**20
    """RAM for the indexes of recently used scopes. The first object to open a store sets it."""
    timeout: Duration = timedelta(seconds=10)
    """How long to wait for a Chroma server's answer."""
    llm_timeout: Duration = timedelta(seconds=60)
    """How long to wait for the model that learns facts."""
    notice_facts: bool = True
    """Whether to find lasting facts and standing instructions in what users say."""
    redact_secrets: bool = True
    """Whether a marker takes the place of the keys, passwords and card numbers in a chat."""
    notice_instructions: bool = True
    """False keeps the facts, and takes no instructions from chats."""
    withheld_for: Duration = timedelta(days=30)
    """How long what a request in a chat took can be restored, before it is deleted."""

    @model_validator(mode="after")
    def _working_has_its_own_limit(self) -> Self:
        if Tier.WORKING in self.retention:
            raise ValueError("retention does not apply to the working tier: set working_limit instead")
        return self
