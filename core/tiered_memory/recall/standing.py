"""The points that a memory has whatever the question."""

from tiered_memory.entry import Entry
from tiered_memory.recall import weights
from tiered_memory.records import Tier

STANDING = ("source", "importance", "use")


def standing(entry: Entry) -> tuple[float, float, float]:
    source = weights.NOT_ASSISTANT * (entry.speaker != "assistant") + weights.FACT * (
        entry.tier is not Tier.EPISODIC
    )
    use = weights.USE * _saturated(entry.access_count) + weights.REINFORCEMENT * _saturated(
        entry.reinforcements
    )
    return source, weights.IMPORTANCE * entry.importance, use


def _saturated(count: int) -> float:
    return count / (count + 3)
