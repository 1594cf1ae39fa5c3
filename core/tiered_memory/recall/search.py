"""The two ways to recall: the best k memories, or the best that fit in a budget."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from tiered_memory.entry import Entry
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.candidates import Candidates
from tiered_memory.recall.index import ScopeIndex
from tiered_memory.recall.match import Match, only
from tiered_memory.recall.packing import Block, Packer
from tiered_memory.recall.query import Search, prepare
from tiered_memory.recall.repeats import without_repeats
from tiered_memory.recall.working import newest_first

__all__ = ["Block", "Match", "Search", "best", "fit", "prepare"]

_WORKING_SHARE = 3  # working memories get one part in this many while other hits compete
_TOKENS_A_HIT = 30
_LOOKAHEAD = 8  # candidates beyond those needed, among which a newer repeat may be waiting
_PINNED_SCORE = 0.5  # when there is no question to score it against


def best(index: ScopeIndex, scratch: Sequence[Entry], search: Search, k: int) -> list[Match]:
    pinned, others = _lasting(index, search, k)
    found = sorted(
        (m for m in chain(pinned, islice(others, k)) if m.similarity >= search.floor), key=_by_score
    )
    recent = [match for match in newest_first(scratch, search) if match.similarity >= search.floor]
    del recent[max(k // _WORKING_SHARE, k - len(found)) :]
    return sorted(found[: k - len(recent)] + recent, key=_by_score)


def fit(
    index: ScopeIndex, scratch: Sequence[Entry], search: Search, budget: int, count: TokenCounter
) -> Block:
    pinned, others = _lasting(index, search, budget // _TOKENS_A_HIT)
    working = newest_first(scratch, search)
    packer = Packer(budget, count, search.question.terms if search.question else (), index.line_costs(count))
    packer.pin(pinned + [match for match in working if match.entry.pinned], alone=search.question is None)
    recent = (match for match in working if not match.entry.pinned and match.similarity >= search.floor)
    left_over = packer.fill(recent, packer.room // _WORKING_SHARE)
    packer.fill(others, packer.room)
    packer.fill(chain(left_over, recent), packer.room)
    return packer.block()


def _lasting(index: ScopeIndex, search: Search, expected: int) -> tuple[list[Match], Iterator[Match]]:
    """The pinned memories, which pass no gate, and then the others."""
    allowed = index.select(search.filter, search.as_of, search.exclude)
    pinned = [slot for slot in sorted(index.pinned) if allowed[slot]]
    if search.question is None or not allowed.any():
        entries = [index.entries[slot] for slot in pinned]
        return [Match(e, e.spans[0], _PINNED_SCORE, 0.0, only("importance")) for e in entries], iter(())
    candidates = Candidates(index, search, search.question, allowed)
    matches = candidates.matches(np.array(pinned))[0] if pinned else []
    return matches, without_repeats(candidates.relevant(expected + _LOOKAHEAD, pinned))


def _by_score(match: Match) -> float:
    return -match.score
