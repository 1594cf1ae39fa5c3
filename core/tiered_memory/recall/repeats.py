"""Keeping near-repeats from crowding out other memories."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tiered_memory.recall import weights
from tiered_memory.recall.candidates import Lookalikes
from tiered_memory.recall.claims import Claim, Likeness, may_repeat
from tiered_memory.recall.match import Match
from tiered_memory.records import Tier

_MOST_LOOKALIKES = 12  # the closest; bounds the work when a scope is all variations of one sentence
_MOST_REWORDINGS = 2


def without_repeats(candidates: Iterable[tuple[Match, Lookalikes]]) -> Iterator[Match]:
    """Of memories in the same words, one is kept. A rewording may say more, so it only moves down."""
    repeats = _Repeats()
    waiting: list[tuple[float, int, Match]] = []
    for place, (match, lookalikes) in enumerate(candidates):
        while waiting and waiting[0][2].score >= match.score:
            yield heapq.heappop(waiting)[2]
        now, later = repeats.judge(match, lookalikes)
        if now:
            yield now
        if later:
            later = replace(later, score=weights.REPEAT_SHARE * match.score)
            heapq.heappush(waiting, (-later.score, place, later))
    yield from (match for _, _, match in sorted(waiting))


class _Repeats:
    def __init__(self) -> None:
        self._claims: dict[Match, Claim] = {}
        self._shown: set[Match] = set()
        self._said: set[Match] = set()  # shown, or the same as one that is

    def judge(self, match: Match, lookalikes: Lookalikes) -> tuple[Match | None, Match | None]:
        """What to show in this match's place, and what to show further down."""
        if match in self._said:
            return None, None
        twins = self._twins(match, lookalikes) if lookalikes else None
        if not twins:
            return self._show(match), None
        same = [match, *(twin for twin, likeness in twins.items() if likeness is Likeness.SAME)]
        earlier = [likeness for twin, likeness in twins.items() if twin in self._shown]
        repeated = not self._said.isdisjoint(same) or earlier.count(Likeness.REWORDED) >= _MOST_REWORDINGS
        self._said.update(same)
        if repeated:
            return None, None
        winner = self._show(max(same, key=_precedence))
        if earlier:
            return None, winner
        # A turn gives its place to the fact that was distilled from it.
        fact = next((twin for twin in twins if _is_fact(twin) and twin not in self._said), None)
        if fact and not _is_fact(winner):
            return replace(self._show(fact), score=match.score), winner
        return replace(winner, score=match.score), None

    def _show(self, match: Match) -> Match:
        self._shown.add(match)
        self._said.add(match)
        return match

    def _twins(self, match: Match, lookalikes: Lookalikes) -> dict[Match, Likeness]:
        suspects = [other for other in lookalikes if may_repeat(match.entry, other.entry, lookalikes[other])]
        close = [other for other in suspects if lookalikes[other] <= weights.CROWD_ALIKE]
        crowd = set(close) if len(close) >= weights.CROWD else ()
        twins = {}
        for other in sorted(suspects, key=lookalikes.__getitem__)[:_MOST_LOOKALIKES]:
            ours, theirs = self._claim(match), self._claim(other)
            if likeness := ours.likeness(theirs, lookalikes[other], crowded=other in crowd):
                twins[other] = likeness
        return twins

    def _claim(self, match: Match) -> Claim:
        if match not in self._claims:
            self._claims[match] = Claim.of(match)
        return self._claims[match]


def _is_fact(match: Match) -> bool:
    return match.entry.tier is not Tier.EPISODIC


def _precedence(match: Match) -> tuple[bool, int, int, int]:
    """A fact beats a turn, a reinforced procedure beats another, and new beats old."""
    entry = match.entry
    return _is_fact(match), entry.reinforcements * (entry.tier is Tier.PROCEDURAL), entry.at, entry.seq
