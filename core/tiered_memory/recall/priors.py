"""The points that a memory has whatever the question.

These are the application's say in the order, and no data set records importance or use. So they are a
policy, not fitted weights: each is small beside a real difference in relevance, and only breaks near-ties.
"""

from tiered_memory.entry import Entry
from tiered_memory.records import Tier
from tiered_memory.text.dates import DAY

IMPORTANCE = 0.6  # for an importance of 1. Above 0.5, importance also eases the gate by up to twice this.
RECENCY = 0.1
HALF_LIFE = 30 * DAY  # the age at which half of that is left

_RECALLED = 0.05
_REINFORCED = 0.8
_PRACTISED = 4.0  # instead, for a procedure: doing it again is meant to move it above its rivals


def use(entry: Entry) -> float:
    if not (entry.access_count or entry.reinforcements):
        return 0.0
    repeated = _PRACTISED if entry.tier is Tier.PROCEDURAL else _REINFORCED
    return _RECALLED * _saturated(entry.access_count) + repeated * _saturated(entry.reinforcements)


def _saturated(count: int) -> float:
    return count / (count + 3)
