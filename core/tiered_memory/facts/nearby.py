"""The facts that lie nearest to one request, and a guess at which of them replaced which.

A newer value is about the same thing as the old one, so it is near the same requests. Looking for it only
among these few keeps the guess cheap, however many facts a scope has.
"""

import math
from itertools import islice

from tiered_memory.entry import Vectors
from tiered_memory.facts import changes
from tiered_memory.facts.noticing import FACT, SURE
from tiered_memory.facts.profile import Profile
from tiered_memory.facts.requests import Request
from tiered_memory.facts.table import Known
from tiered_memory.threads import once

_NEAREST = 48  # of the noticed facts, and as many of the application's
_CONSIDERED = 8  # later facts that are weighed as an older one's successor
_READ = 3  # those of them whose words are read for signs of a change, which is the slow part
_MOST_NEWER = 2
_CROWD = 3
_CONFLICTING = 0.8  # two homes, or two employers, with no word of a change


class Nearby:
    def __init__(self, profile: Profile, request: Request, limit: int = _NEAREST) -> None:
        self._profile, self._models = profile, profile.models
        self.facts, self._vectors, self.cosines, self._facets = profile.nearest(request, limit)
        # 0 for a fact whose facets are those that the request needs only as often as chance would have it.
        self.subjects = self._models.lift(self._facets, request.facets)
        self._successors: dict[Known, list[tuple[Known, float]]] = {}

    def successors(self, fact: Known, at: int, least: float) -> list[Known]:
        """Later facts of the same speaker, each at least this likely to replace this one, likeliest first."""
        if fact.kind != FACT:
            return []
        if fact not in self._successors:
            self._successors[fact] = self._chances(fact)
        likely = [later for later, chance in self._successors[fact] if chance >= least and later.at <= at]
        return likely[:_MOST_NEWER]

    def _chances(self, fact: Known) -> list[tuple[Known, float]]:
        odds = self._odds(fact)
        # Where many later facts are about as alike, the subject is one that recurs, and not one that changed.
        crowd = 1 + _CROWD * sum(sorted(odds.values())[:-_MOST_NEWER])
        chances = {later: odd / (odd + crowd) for later, odd in odds.items()}
        if fact.claim.mentions:
            alike = [later for later in odds if changes.conflict(fact.claim, later.claim)]
            for rival in (*alike, *self._profile.rivals(fact)):
                chances[rival] = max(chances.get(rival, 0), _CONFLICTING)
        if sure := self._profile.replaced_by(fact):
            chances[sure] = 1.0
        return sorted(chances.items(), key=lambda pair: (pair[1], pair[0].order), reverse=True)

    def _odds(self, fact: Known) -> dict[Known, float]:
        """For the later facts that are most like this one, the odds that each replaces it."""
        if (own := self._rows.get(fact)) is None:
            return {}
        likeness, for_change = self._likeness
        alike: list[float] = likeness[own].tolist()
        odds = {}
        rows = sorted(range(len(alike)), key=alike.__getitem__, reverse=True)
        following = (row for row in rows if _may_follow(fact, self.facts[row]))
        for place, row in enumerate(islice(following, _CONSIDERED)):
            later = self.facts[row]
            change = self._is_change(later, self._vectors[row]) if place < _READ else 0
            chance = 1 / (1 + math.exp(-alike[row] - for_change * change))
            chance *= 0.99 * min(later.confidence / SURE, 1)
            odds[later] = chance / (1 - chance)
        return odds

    @once
    def _rows(self) -> dict[Known, int]:
        return {fact: row for row, fact in enumerate(self.facts)}

    @once
    def _likeness(self) -> tuple[Vectors, float]:
        return self._models.replacing(self._vectors, self._facets)

    def _is_change(self, fact: Known, vector: Vectors) -> float:
        if self._models not in fact.is_change:
            fact.is_change[self._models] = self._models.classify("change", fact.opening, vector)["yes"]
        return fact.is_change[self._models]


def _may_follow(fact: Known, later: Known) -> bool:
    if later.order <= fact.order or later.kind != FACT or later.entry.id == fact.entry.id:
        return False
    # Notes that were stored together stand side by side. They have no speaker, and are about the user.
    is_later = fact.noticed or later.order[0] > fact.order[0]
    return is_later and (fact.speaker or "user") == (later.speaker or "user")
