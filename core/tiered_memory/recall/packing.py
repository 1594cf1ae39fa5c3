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

_MISSES = 3  # memories that may fail to fit before the block counts as full
_LEAST_LINE = 6  # tokens
_LEAST_EXCERPT = 24  # tokens
_LONGEST_COUNTED = 2_000  # characters, plus the next for each token of room; spares us counting a book
_CHARACTERS_A_TOKEN = 16
_FRAME, _HEADING, _GAP = ("", 0), ("", 1), ("", 2)  # keys for their costs; no memory has an empty id


@dataclass(frozen=True)
class Block:
    text: str
    tokens: int
    matches: list[Match]  # pinned first, then best first
    _count: TokenCounter = field(repr=False, compare=False)

    @classmethod
    def of(cls, matches: list[Match], count: TokenCounter) -> "Block":
        text = prompt.render(matches)
        return cls(text, count(text) if text else 0, matches, count)

    def best(self, k: int) -> "Block":
        """The pinned memories and `k` others."""
        size = k + sum(match.entry.pinned for match in self.matches)
        return self if size >= len(self.matches) else Block.of(self.matches[:size], self._count)

    def within(self, budget: int) -> "Block":
        """This block without its weakest memories. The budget is checked on the finished text."""
        if self.tokens <= budget:
            return self

        def too_many(size: int) -> bool:
            return Block.of(self.matches[:size], self._count).tokens > budget

        # Bisection only ever settles on a size that it saw fit, or on none, however the counter behaves.
        size = bisect_left(range(1, len(self.matches)), True, key=too_many)
        return Block.of(self.matches[:size], self._count)


class Packer:
    """Fills a block, reckoning that tokens add up line by line. Where they may not, it counts the whole."""

    def __init__(
        self, budget: int, count: TokenCounter, wanted: Collection[str], costs: dict[Key, int]
    ) -> None:
        """`wanted` is the question's terms. `costs` keeps the counts of whole memories between blocks."""
        self._budget, self._count, self._wanted, self._costs = budget, count, wanted, costs
        self._chosen: dict[Match, int] = {}  # and the cost of its line
        self._sections: dict[tuple[bool, int], list[Match]] = {}  # the chosen, as they will be written
        if _FRAME not in costs:
            costs[_GAP] = count(prompt.GAP)
            costs[_HEADING], costs[_FRAME] = count(prompt.heading(0)), count(prompt.OPENING + prompt.CLOSING)
        self._heading = costs[_HEADING]
        self.room = budget - costs[_FRAME]

    def pin(self, matches: list[Match], *, alone: bool) -> None:
        """Shortest first, so that a long one is cut down rather than crowding out the others."""
        for done, match in enumerate(sorted(matches, key=lambda match: len(match.entry.text))):
            left = len(matches) - done
            if not self._add(match, whole(match.entry), self._share(left)):
                self._add_part(match, self._share(left + (not alone)), cut_words=True)

    def fill(self, matches: Iterable[Match], limit: int) -> list[Match]:
        """Adds matches, best first, using at most `limit` tokens. Returns those that it tried in vain."""
        kept_free = max(self.room - limit, 0)
        missed: list[Match] = []
        for place, match in enumerate(matches):
            room = self.room - kept_free
            if not (self._add(match, match.span, room) if place else self._add_best(match, room)):
                missed.append(match)
            if len(missed) >= _MISSES or self.room - kept_free < _LEAST_LINE:
                break
        return missed

    def block(self) -> Block:
        matches = sorted(self._chosen, key=lambda match: (not match.entry.pinned, -match.score))
        for place, match in enumerate(matches):  # room to spare goes to showing long memories whole
            span, paid = whole(match.entry), self._chosen[match]
            if match.span != span and (cost := self._cost(match.entry, span, self.room + paid)) is not None:
                matches[place] = replace(match, span=span)
                self.room -= cost - paid
        if matches and adds_by_line(self._count):
            return Block(prompt.render(matches), self._budget - self.room, matches, self._count)
        return Block.of(matches, self._count).within(self._budget)

    def _share(self, ways: int) -> int:
        return min(max(self.room // ways, _LEAST_EXCERPT + self._heading), self.room)

    def _add_best(self, match: Match, room: int) -> bool:
        """The best hit is worth more than one passage, and worth cutting down rather than losing."""
        if len(match.entry.spans) > 1 and self._add(match, whole(match.entry), room // 2):
            return True
        if len(match.entry.spans) > 1 and self._cost(match.entry, match.span, room // 3 - self._heading):
            return self._add_part(match, room // 3) or self._add(match, match.span, room)
        return self._add(match, match.span, room) or self._add_part(match, room)

    def _add(self, match: Match, span: Span, limit: int) -> bool:
        section = prompt.section(match.entry)
        row, extra = 0, self._heading
        if lines := self._sections.get(section):
            row = bisect_left(lines, prompt.place(match), key=prompt.place)
            above, below = lines[row - 1] if row else None, lines[row] if row < len(lines) else None
            gaps = prompt.needs_gap(above, match) + prompt.needs_gap(match, below)
            extra = (gaps - prompt.needs_gap(above, below)) * self._costs[_GAP]
        cost = self._cost(match.entry, span, limit - extra)
        if cost is not None:
            self._chosen[match if span == match.span else replace(match, span=span)] = cost
            self._sections.setdefault(section, []).insert(row, match)
            self.room -= extra + cost
        return cost is not None

    def _add_part(self, match: Match, limit: int, *, cut_words: bool = False) -> bool:
        def fits(span: Span) -> bool:
            return self._cost(match.entry, span, limit - self._heading) is not None

        span = excerpt(match.entry, match.span, self._wanted, fits)
        if span is None and cut_words:
            span = opening(match.entry, match.span, fits)
        return span is not None and self._add(match, span, limit)

    def _cost(self, entry: Entry, span: Span, limit: int) -> int | None:
        """The tokens in its line, or None if that is over the limit."""
        if span[1] - span[0] > _LONGEST_COUNTED + limit * _CHARACTERS_A_TOKEN:
            return None
        if span != whole(entry) or entry.tier is Tier.WORKING:
            cost = self._count(prompt.line(entry, span))
        elif (cost := self._costs.get(entry.key, -1)) < 0:
            cost = self._costs[entry.key] = self._count(prompt.line(entry, span))
        return cost if cost <= limit else None
