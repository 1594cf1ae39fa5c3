"""Which of a scope's memories a call is about."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tiered_memory.entry import Entry
from tiered_memory.records import Tier


@dataclass(frozen=True, slots=True)
class Filter:
    """Every condition given must hold. `since` and `until` bound `at`, and include their ends."""

    tiers: frozenset[Tier] | None = None
    session: str | None = None
    where: Mapping[str, Any] | None = None
    since: int | None = None
    until: int | None = None
    participant: str | None = None

    def matches(self, entry: Entry) -> bool:
        return (
            (self.tiers is None or entry.tier in self.tiers)
            and (self.session is None or entry.session == self.session)
            and (self.since is None or entry.at >= self.since)
            and (self.until is None or entry.at <= self.until)
            and (not self.where or _holds(json.loads(entry.metadata), self.where))
            and (self.participant is None or self.participant in _participants(entry))
        )


def _holds(metadata: Mapping[str, Any], where: Mapping[str, Any]) -> bool:
    # Python says True == 1; JSON does not.
    return all(
        key in metadata
        and metadata[key] == value
        and isinstance(metadata[key], bool) == isinstance(value, bool)
        for key, value in where.items()
    )


def _participants(entry: Entry) -> list[str]:
    return json.loads(entry.episode)["participants"] if entry.episode else []
