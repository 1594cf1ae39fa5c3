"""The two ways to recall: the best k memories, or the best that fit in a budget."""

from collections.abc import Sequence
from itertools import chain, islice

from tiered_memory.entry import Entry
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.candidates import lasting, working
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match
from tiered_memory.recall.packing import Block, pack
from tiered_memory.recall.query import Search, prepare

__all__ = ["Block", "Match", "Search", "best", "fit", "prepare"]


def best(index: ScopeIndex, scratch: Sequence[Entry], search: Search, k: int) -> list[Match]:
    pinned, others = lasting(index, search)
    floor = -2 if search.threshold is None else search.threshold
    found = sorted(
        (m for m in chain(pinned, islice(others, k)) if m.similarity >= floor), key=lambda m: -m.score
    )
    recent = [m for m in working(scratch, search) if m.similarity >= floor][: max(k // 3, k - len(found))]
    return sorted(found[: k - len(recent)] + recent, key=lambda m: -m.score)


def fit(
    index: ScopeIndex, scratch: Sequence[Entry], search: Search, budget: int, count: TokenCounter
) -> Block:
    pinned, others = lasting(index, search)
    floor = -2 if search.threshold is None else search.threshold
    recent = [m for m in working(scratch, search) if m.similarity >= floor]
    return pack(chain(pinned, recent[:2], others, recent[2:]), budget, count)
