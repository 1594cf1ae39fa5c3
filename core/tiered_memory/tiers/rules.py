"""When a memory moves up, expires or is evicted. Pure functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from tiered_memory.entry import FOREVER, MICROSECOND, Entry, Versions
from tiered_memory.records import Tier
from tiered_memory.settings import Retention, Settings

NEXT_TIER: Final = {Tier.WORKING: Tier.SHORT_TERM, Tier.SHORT_TERM: Tier.SEMANTIC}
_HEIGHT: Final = {Tier.WORKING: 0, Tier.SHORT_TERM: 1}


def height(tier: Tier) -> int:
    """The three lasting tiers are level with each other."""
    return _HEIGHT.get(tier, 2)


def has_earned_promotion(entry: Entry, settings: Settings) -> bool:
    if entry.tier is Tier.WORKING:
        return entry.pinned or entry.importance >= settings.importance_threshold
    return entry.tier is Tier.SHORT_TERM and (
        entry.pinned
        or entry.importance >= settings.semantic_importance
        or entry.access_count >= settings.semantic_recalls
    )


def is_expired(entry: Entry, now: int, settings: Settings) -> bool:
    """A short-term memory that has earned promotion waits for it, however late consolidation comes."""
    end = _soonest(entry, None) if has_earned_promotion(entry, settings) else entry.expires_at
    return end is not None and end <= now


def moved(versions: Versions, tier: Tier, now: int, settings: Settings) -> Versions:
    """The memory in `tier`, history and all. A stay in short-term starts now."""
    current = versions[-1]
    stay_ends_at = now + settings.short_term_retention // MICROSECOND if tier is Tier.SHORT_TERM else None
    expires_at = _soonest(current, stay_ends_at)
    past = versions[:-1]
    if past and not past[0].tier is past[-1].tier is current.tier is tier:  # a memory's versions share a tier
        past = tuple(version if version.tier is tier else replace(version, tier=tier) for version in past)
    if (current.tier, current.expires_at) == (tier, expires_at):
        return (*past, current)
    return (*past, replace(current, tier=tier, expires_at=expires_at))


def _soonest(entry: Entry, stay_ends_at: int | None) -> int | None:
    ends = (stay_ends_at, entry.ttl_ends_at, entry.held_until)
    return min((end for end in ends if end is not None and end < FOREVER), default=None)


def evictions(entries: Sequence[Entry], retention: Retention, now: int) -> list[Entry]:
    """Of one tier's memories, those too old, then the least important, least used and oldest."""
    oldest = None if retention.max_age is None else now - retention.max_age // MICROSECOND
    loose = [entry for entry in entries if not entry.pinned]
    aged = [entry for entry in loose if oldest is not None and entry.at < oldest]
    rest = [entry for entry in loose if oldest is None or entry.at >= oldest]
    surplus = 0 if retention.max_count is None else len(entries) - len(aged) - retention.max_count
    rest.sort(key=lambda one: (one.importance, one.access_count + one.reinforcements, one.at, one.seq))
    return aged + rest[: max(surplus, 0)]
