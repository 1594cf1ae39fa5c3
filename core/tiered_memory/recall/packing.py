"""Choosing what fits in a token budget."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from tiered_memory.entry import Span
from tiered_memory.models.tokens import TokenCounter, adds_by_line
from tiered_memory.recall import prompt
from tiered_memory.recall.excerpts import excerpt, opening
from tiered_memory.recall.index import is_turn
from tiered_memory.recall.match import Identity, Match, holds, whole

_MISSES = 4  # memories that may fail to fit before the block counts as full
_LEAST_LINE = 6  # tokens
_LEAST_EXCERPT = 24  # tokens
_LONGEST_COUNTED = 2_000  # characters, plus the next for each token of room; spares us counting a book
_CHARACTERS_A_TOKEN = 16


@dataclass(frozen=True)
class Block:
    text: str
    tokens: int
    matches: list[Match]  # instructions and pinned memories first, then best first
    _count: TokenCounter = field(repr=False, compare=False)
    _frame: prompt.Frame

    def of(self, matches: list[Match]) -> "Block":
        text = prompt.render(matches, self._frame)
        return replace(self, text=text, tokens=self._count(text) if text else 0, matches=matches)

    def best(self, k: int) -> "Block":
        """The instructions, the pinned memories and `k` others."""
        size = k + sum(map(_is_standing, self.matches))
        return self if size >= len(self.matches) else self.of(first(self.matches, size))

    def within(self, budget: int) -> "Block":
        """This block without its weakest memories. The budget is checked on the finished text."""
        if self.tokens <= budget:
            return self

        def too_many(size: int) -> bool:
            return self.of(first(self.matches, size)).tokens > budget

        # Bisection only ever settles on a size that it saw fit, or on none, however the counter behaves.
        size = bisect_left(range(1, len(self.matches)), True, key=too_many)
        block = self.of(first(self.matches, size))
        return block if block.tokens <= budget else replace(block, text="", tokens=0)  # not even the notice


def first(matches: Sequence[Match], size: int) -> list[Match]:
    """The first `size` matches, except that what one needs is taken before it."""
    present = {match.identity for match in matches}
    order = dict.fromkeys(each.identity for match in matches for each in (*match.needs[::-1], match))
    taken = set([identity for identity in order if identity in present][:size])
    return [match for match in matches if match.identity in taken]


def _is_standing(match: Match) -> bool:
    return match.is_instruction or match.entry.pinned


class Packer:
    """Fills a block, reckoning that tokens add up line by line. Where they may not, it counts the whole."""

    def __init__(
        self, budget: int, count: TokenCounter, frame: prompt.Frame, wanted: Collection[str]
    ) -> None:
        """`wanted` is the question's terms."""
        self._budget, self._count, self._wanted, self._line = budget, count, wanted, cache(prompt.line)
        self._chosen: dict[Identity, tuple[Match, int]] = {}  # and the cost of its line
        self._sections: dict[Hashable, list[Match]] = {}  # the chosen, as they will be written
        self._heading = count(prompt.heading(0))
        self._around, self._used = frame, count(prompt.render((), frame) + "\n") if frame.notice else 0
        # What the first line that is no instruction will have to pay.
        self._frame = count(prompt.OPENING + prompt.heading(0, is_today=True) + prompt.CLOSING)

    @property
    def room(self) -> int:
        """The tokens that are left for lines and their headings."""
        return self._budget - self._used - self._frame

    def instruct(self, matches: Iterable[Match], limit: int) -> list[Match]:
        """Adds instructions, each whole or not at all, in `limit` tokens. Returns those that it added."""
        added: list[Match] = []
        limit = min(limit + self._used, self._budget)
        for match in matches:
            frame = 0 if added else self._count(prompt.INSTRUCTIONS + prompt.CLOSING)
            if (cost := self._cost(match, match.span, limit - self._used - frame)) is not None:
                self._frame += (
                    0 if added else self._count(prompt.CLOSING + "\n") - self._count(prompt.CLOSING)
                )
                self._chosen[match.identity] = match, cost
                self._used += frame + cost
                added.append(match)
            if limit - self._used < _LEAST_LINE:
                break
        return added

    def pin(self, matches: list[Match], limit: int, *, alone: bool) -> None:
        """Shortest first, so that a long one is cut down rather than crowding out the others."""
        kept_free = max(self.room - limit, 0)
        for done, match in enumerate(sorted(matches, key=lambda match: len(match.entry.text))):
            left, room = len(matches) - done, self.room - kept_free
            span = whole(match.entry) if match.may_grow else match.span
            if not self._add(match, span, self._share(room, left)):
                self._add_part(match, self._share(room, left + (not alone)), cut_words=True)

    def fill(self, matches: Iterable[Match], limit: int) -> list[Match]:
        """Adds matches in their order, using at most `limit` tokens. Returns those that it tried in vain."""
        kept_free = max(self.room - limit, 0)
        missed: list[Match] = []
        for place, match in enumerate(matches):
            room = self.room - kept_free
            if not (self._add(match, match.span, room) if place else self._add_best(match, room)):
                missed.append(match)
            if len(missed) >= _MISSES or self.room - kept_free < _LEAST_LINE:
                break
        return missed

    def shown(self, match: Match) -> Match | None:
        """The line that its memory has so far."""
        return self._chosen[match.identity][0] if match.identity in self._chosen else None

    def block(self) -> Block:
        chosen = list(self._chosen.values())
        chosen.sort(key=lambda pair: (not pair[0].is_instruction, not pair[0].entry.pinned, -pair[0].score))
        matches, is_best = list[Match](), True
        for match, paid in chosen:  # room to spare goes to showing long notes, and the best turn, whole
            span, cost = whole(match.entry), None
            if match.may_grow and match.span != span and (is_best or not is_turn(match.entry)):
                cost = self._cost(match, span, self.room + paid)
            is_best = is_best and _is_standing(match)
            matches.append(match if cost is None else replace(match, span=span))
            self._used += 0 if cost is None else cost - paid
        if matches and adds_by_line(self._count):
            text = prompt.render(matches, self._around, self._line)
            return Block(text, self._used, matches, self._count, self._around)
        return Block("", 0, [], self._count, self._around).of(matches).within(self._budget)

    def _share(self, room: int, ways: int) -> int:
        return min(max(room // ways, _LEAST_EXCERPT + self._heading), room)

    def _add_best(self, match: Match, room: int) -> bool:
        """The best hit is worth more than one passage, and worth cutting down rather than losing."""
        if match.may_grow and len(match.entry.spans) > 1:
            if self._add(match, whole(match.entry), room // 2):
                return True
            if self._cost(match, match.span, room // 3 - self._heading) and self._add_part(match, room // 3):
                return True
        return self._add(match, match.span, room) or self._add_part(match, room)

    def _add_part(self, match: Match, limit: int, *, cut_words: bool = False) -> bool:
        if match.is_fact:  # cutting it might change what it means
            return False
        needed = sum(self._count(self._line(need, need.span)) + self._heading for need in match.needs)
        room = limit - self._heading - needed

        def fits(span: Span) -> bool:
            return (match.may_grow or holds(match.span, span)) and self._cost(match, span, room) is not None

        span = excerpt(match.entry, match.span, self._wanted, fits)
        if span is None and cut_words:
            span = opening(match.entry, match.span, fits)
        return span is not None and self._add(match, span, limit)

    def _add(self, match: Match, span: Span, limit: int) -> bool:
        """Adds it with all that it needs, or adds nothing."""
        match = match if span == match.span else replace(match, span=span)
        if not match.needs:
            return self._place(match, limit)
        room, sections = self.room, {part: list(lines) for part, lines in self._sections.items()}
        before = dict(self._chosen), sections, self._used, self._frame
        if all(self._place(each, limit - (room - self.room)) for each in (*match.needs, match)):
            return True
        self._chosen, self._sections, self._used, self._frame = before
        return False

    def _place(self, match: Match, limit: int) -> bool:
        """Gives it a line, or widens the line that its memory has."""
        if match.identity in self._chosen:
            return self._widen(match, limit)
        if (match.shared, match.entry.key, match.span) in self._chosen:
            return True  # as an instruction
        section = prompt.section(match)
        extra = 0 if section == (False, self._around.today) else self._heading
        if lines := self._sections.get(section):
            row = bisect_left(lines, match.place, key=prompt.PLACE)
            above, below = lines[row - 1] if row else None, lines[row] if row < len(lines) else None
            gaps = prompt.needs_gap(above, match) + prompt.needs_gap(match, below)
            extra = (gaps - prompt.needs_gap(above, below)) * self._count(prompt.GAP)
        cost = self._cost(match, match.span, limit - extra)
        if cost is not None:
            self._chosen[match.identity] = match, cost
            insort(self._sections.setdefault(section, []), match, key=prompt.PLACE)
            self._used, self._frame = self._used + self._frame + extra + cost, 0
        return cost is not None

    def _widen(self, match: Match, limit: int) -> bool:
        held, paid = self._chosen[match.identity]
        if (wider := held.joined(match)) is None:
            return False
        cost = self._cost(wider, wider.span, limit + paid)
        if cost is not None:
            self._chosen[match.identity] = wider, cost
            self._used += cost - paid
        return cost is not None

    def _cost(self, match: Match, span: Span, limit: int) -> int | None:
        """The tokens in its line, or None if that is over the limit."""
        if span[1] - span[0] > _LONGEST_COUNTED + limit * _CHARACTERS_A_TOKEN:
            return None
        return cost if (cost := self._count(self._line(match, span))) <= limit else None
