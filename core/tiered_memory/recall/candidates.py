"""The memories worth showing for a search, best first."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tiered_memory.entry import Entry
from tiered_memory.recall import weights
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match
from tiered_memory.recall.query import Search
from tiered_memory.recall.ranking import SIGNALS, rank


def lasting(index: ScopeIndex, search: Search) -> tuple[list[Match], Iterator[Match]]:
    """The pinned memories, and the others that pass the gate."""
    allowed = index.select(search.filter, search.as_of, search.exclude)
    pinned = [slot for slot in sorted(index.pinned) if allowed[slot]]
    if not search.text or not allowed.any():
        return [unranked(index.entries[slot], 0.0, "pinned", 0.5) for slot in pinned], iter(())
    ranking = rank(index, search, allowed)
    cosines = index.matrix @ search.vector
    best = np.maximum.reduceat(cosines, index.links["first_row"])
    total = ranking.points.sum(0)

    def match(slot: int) -> Match:
        entry, rows = index.entries[slot], index.rows_of(slot)
        passage = int(ranking.by_row[rows].argmax())
        points = max(float(total[slot]), 0.01)
        score = points / (points + weights.HALF_SCORE)
        shares = {name: p for name, p in zip(SIGNALS, ranking.points[:, slot].tolist(), strict=True) if p > 0}
        scale = score / sum(shares.values())
        why = {name: share * scale for name, share in shares.items()}
        return Match(
            entry, entry.spans[passage], score, min(float(best[slot]), 1.0), why, index.matrix[rows][passage]
        )

    if search.threshold is None:
        support = (best - search.chance.mean) / search.chance.spread + weights.GATE_WORDS * ranking.coverage
        bar = weights.GATE + weights.GATE_GROWTH * math.log(allowed.sum())
        opened = bool((support[allowed] >= bar).any())
        allowed &= opened & ((support >= weights.KEEP) | (ranking.points[2] > 1))
    else:
        allowed &= best >= search.threshold
    allowed[pinned] = False
    slots = allowed.nonzero()[0]
    return [match(slot) for slot in pinned], map(
        match, slots[np.argsort(-total[slots], kind="stable")].tolist()
    )


def working(scratch: Sequence[Entry], search: Search) -> list[Match]:
    found: list[Match] = []
    for entry in reversed(scratch):
        if search.filter.matches(entry) and entry.id not in search.exclude:
            assert entry.vectors is not None
            similarity = min(float((entry.vectors @ search.vector).max()), 1.0) if search.text else 0.0
            score = weights.NEWEST_WORKING * weights.WORKING_DECAY ** len(found)
            found.append(unranked(entry, similarity, "recency", score))
    return found


def unranked(entry: Entry, similarity: float, reason: str, score: float) -> Match:
    return Match(entry, entry.spans[0], score, similarity, {reason: score})
