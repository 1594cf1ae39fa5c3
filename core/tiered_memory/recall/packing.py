"""Choosing what fits in a token budget."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from tiered_memory.entry import Entry, Span
from tiered_memory.models.tokens import TokenCounter, adds_by_line
from tiered_memory.recall import prompt
from tiered_memory.recall.excerpts import excerpt, opening
from tiered_memory.recall.index import Key
from tiered_memory.recall.match import Match, whole
from tiered_memory.records import Tier

_MISSES = 4  # memories that may fail to fit before the block counts as full
_LEAST_LINE = 6  # tokens
_LEAST_EXCERPT = 24
_MOST_CHARACTERS = 16  # in a token, on average over any real text; spares us counting a book


@dataclass(frozen=True)
class Block:
    text: str
    tokens: int
    matches: list[Match]  # pinned first, then best first
    _lines: list[str] = field(repr=False, compare=False)
    _count: TokenCounter = field(repr=False, compare=False)

    @classmethod
    def of(
        cls, matches: list[Match], lines: list[str], count: TokenCounter, tokens: int | None = None
    ) -> "Block":
        text = prompt.render(zip([match.entry for match in matches], lines, strict=True))
        if tokens is None or not text:
            tokens = count(text) if text else 0
        return cls(text, tokens, matches, lines, count)

    def within(self, budget: int) -> "Block":
        """This block without its weakest memories. The budget is checked on the finished text."""
        if self.tokens <= budget:
            return self

        def first(size: int) -> Block:
            return Block.of(self.matches[:size], self._lines[:size], self._count)

        # Bisection only ever settles on a size that it saw fit, or on none, however the counter behaves.
        return first(
            bisect_left(range(1, len(self.matches)), True, key=lambda size: first(size).tokens > budget)
        )


@dataclass(slots=True)
class _Item:
    match: Match
    line: str
    cost: int


class Packer:
    """Fills a block, reckoning that tokens add up line by line. `Block.within` has the last word."""

    def __init__(
        self, budget: int, count: TokenCounter, wanted: Collection[str], costs: dict[Key, int]
    ) -> None:
        self._budget, self._count, self._wanted, self._costs = budget, count, wanted, costs
        self._items: list[_Item] = []
        self._sections: set[tuple[bool, int]] = set()
        self._heading = count(prompt.heading(0))
        self.room = budget - count(prompt.OPENING + prompt.CLOSING)

    def pin(self, matches: list[Match]) -> None:
        """Shortest first, so that a long one is cut down rather than crowding out the others."""
        for done, match in enumerate(sorted(matches, key=lambda match: len(match.entry.text))):
            left = len(matches) - done
            share = min(max(self.room // left, _LEAST_EXCERPT + self._heading), self.room)
            if not self._add(match, whole(match.entry), share):
                self._add_part(match, share, cut_words=True)

    def fill(self, matches: Iterable[Match], limit: int) -> list[Match]:
        """Adds matches, best first, using at most `limit` tokens. Returns those that it tried in vain."""
        floor = max(self.room - limit, 0)
        missed: list[Match] = []
        for place, match in enumerate(matches):
            room = self.room - floor
            if place == 0 and len(match.entry.spans) > 1:  # the best hit is worth more than a passage
                added = self._add(match, whole(match.entry), room // 2) or self._add_part(match, room // 3)
            else:
                added = False
            if not (
                added or self._add(match, match.span, room) or (place == 0 and self._add_part(match, room))
            ):
                missed.append(match)
            if len(missed) >= _MISSES or self.room - floor < _LEAST_LINE:
                break
        return missed

    def block(self) -> Block:
        self._items.sort(key=lambda item: (not item.match.entry.pinned, -item.match.score))
        for item in self._items:  # room to spare goes to showing long memories whole
            entry = item.match.entry
            if item.match.span != whole(entry) and (
                fitted := self._line(entry, whole(entry), self.room + item.cost)
            ):
                self.room += item.cost - fitted[1]
                item.match, item.line = replace(item.match, span=whole(entry)), fitted[0]
        matches, lines = [item.match for item in self._items], [item.line for item in self._items]
        tokens = self._budget - self.room if adds_by_line(self._count) else None
        return Block.of(matches, lines, self._count, tokens).within(self._budget)

    def _add(self, match: Match, span: Span, limit: int) -> bool:
        section = prompt.section(match.entry)
        heading = 0 if section in self._sections else self._heading
        fitted = self._line(match.entry, span, limit - heading)
        if fitted:
            self._items.append(_Item(match if span == match.span else replace(match, span=span), *fitted))
            self._sections.add(section)
            self.room -= heading + fitted[1]
        return fitted is not None

    def _add_part(self, match: Match, limit: int, *, cut_words: bool = False) -> bool:
        def fits(span: Span) -> bool:
            return self._line(match.entry, span, limit - self._heading) is not None

        span = excerpt(match.entry, match.span, self._wanted, fits)
        if span is None and cut_words:
            span = opening(match.entry, match.span, fits)
        return span is not None and self._add(match, span, limit)

    def _line(self, entry: Entry, span: Span, limit: int) -> tuple[str, int] | None:
        """The line and its cost, if that is within the limit."""
        if span[1] - span[0] > limit * _MOST_CHARACTERS:
            return None
        line = prompt.line(entry, span)
        if span != whole(entry) or entry.tier is Tier.WORKING:
            cost = self._count(line)
        elif (cost := self._costs.get(entry.key, -1)) < 0:
            cost = self._costs[entry.key] = self._count(line)
        return (line, cost) if cost <= limit else None
