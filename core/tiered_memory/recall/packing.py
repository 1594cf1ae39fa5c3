"""Choosing what fits in a token budget."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall import prompt
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.match import Match


@dataclass(frozen=True)
class Block:
    text: str
    tokens: int
    matches: list[Match]  # pinned first, then best first
    _count: TokenCounter = field(repr=False, compare=False)

    def within(self, budget: int) -> "Block":
        """This block without its weakest memories."""
        block = self
        while block.matches and block.tokens > budget:
            block = write(block.matches[:-1], self._count)
        return block


def write(matches: list[Match], count: TokenCounter) -> Block:
    text = prompt.render((match, prompt.line(match.entry, match.span)) for match in matches)
    return Block(text, count(text) if text else 0, matches, count)


def pack(matches: Iterable[Match], budget: int, count: TokenCounter) -> Block:
    room = budget - count(prompt.OPENING + prompt.CLOSING)
    chosen, days, misses = [], set(), 0
    for match in matches:
        day = match.entry.at // DAY
        cost = count(prompt.line(match.entry, match.span)) + (
            0 if day in days else count(prompt.heading(day))
        )
        if cost <= room:
            chosen.append(match)
            days.add(day)
            room -= cost
        elif (misses := misses + 1) > 5:
            break
    return write(chosen, count).within(budget)
