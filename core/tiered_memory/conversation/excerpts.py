"""Hits that are shown one by one instead of as a block: by a retriever, or by the search tool."""

from collections.abc import Callable, Sequence
from typing import Any

from tiered_memory.records import Hit


def describe(hit: Hit) -> dict[str, Any]:
    """The memory's own metadata, and what is known of it. Metadata cannot pose as one of our fields."""
    known = {"id", "tier", "scope", "at", "speaker", "score", "similarity"}
    return hit.metadata | hit.model_dump(mode="json", include=known)


def best_within(hits: Sequence[Hit], budget: int, cost: Callable[[Sequence[Hit]], int]) -> Sequence[Hit]:
    """Without the weakest, until they fit as the adapter writes them."""
    while hits and cost(hits) > budget:
        hits = hits[:-1]
    return hits
