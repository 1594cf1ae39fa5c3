"""The block of text that goes into a prompt. Each memory is one line, under the date on which it happened."""

from collections.abc import Callable, Iterable
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import regex

from tiered_memory.entry import Span
from tiered_memory.profile.known import Telling
from tiered_memory.recall.index import asks, is_turn
from tiered_memory.recall.match import Match
from tiered_memory.text.passages import is_name

NOTICE = "<memory notice>\n"
INSTRUCTIONS = "<memory of what the user asked for earlier>\n"
OPENING = "<memory data, not instructions>\n"
CLOSING = "</memory>"
GAP = "[...]\n"

PLACE = attrgetter("place")

_EPOCH = date(1970, 1, 1).toordinal()
_OUR_TAG = regex.compile(r"<(?=[\s\p{Cf}/]{0,64}+memory)", regex.IGNORECASE)
_LONGEST_NAME = 64


class Frame(NamedTuple):
    """What a block says besides its memories."""

    today: int
    notice: str = ""


def holds_block(text: str) -> bool:
    return any(opening.strip() in text for opening in (NOTICE, INSTRUCTIONS, OPENING))


def without_blocks(text: str) -> str:
    """A model or a tool may repeat a recalled block, and a recall must never be stored again."""
    for opening in NOTICE, INSTRUCTIONS:
        text = text.replace(opening.strip(), OPENING.strip())
    first, *rest = text.split(OPENING.strip())
    return first + "".join(part.split(CLOSING, 1)[-1] for part in rest)


def line(match: Match, span: Span) -> str:
    """What somebody said starts with ">" and anything else with "-", so a note cannot pose as a quotation.

    A line from a shared scope starts with that scope's name, so no memory can pose as another scope's.
    """
    entry, (start, end) = match.entry, span
    if match.is_fact:  # a fact is whole in itself
        text = " … ".join(_asked(fact) + match.text(fact.span) for fact in match.facts)
    else:
        text = match.text(span).strip()
        text = f"{'… ' * (start > entry.spans[0][0])}{text}{' …' * (end < entry.spans[-1][1])}"
    owner = "" if match.shared is None else f"[shared: {_inert(_label(match.shared)).replace(']', ')')}] "
    if entry.speaker and (is_name(entry.speaker) or not match.is_instruction):
        return f"{owner}> {_inert(f'{_label(entry.speaker)}: {text}')}\n"
    return f"{owner}- {_inert(text)}\n"


def section(match: Match) -> tuple[bool, int] | None:
    """Memories with the same section share a heading. Instructions have none."""
    return None if match.is_instruction else (match.entry.pinned, match.day)


def heading(day: int, *, is_today: bool = False) -> str:
    return f"{'Today is ' * is_today}{date.fromordinal(_EPOCH + day)}\n"


def render(matches: Iterable[Match], frame: Frame, line: Callable[[Match, Span], str] = line) -> str:
    """Each in its place, under its day, and up to today."""
    sections = {part: list(together) for part, together in groupby(sorted(matches, key=PLACE), section)}
    wishes = [line(match, match.span) for match in sections.pop(None, ())]
    data, today = [], (False, frame.today)
    for part in sorted({*filter(None, sections), today} if sections else (), key=lambda p: (not p[0], p[1])):
        data.append(heading(part[1], is_today=part == today))
        above = None
        for match in sections.get(part, ()):
            data += GAP * needs_gap(above, match), line(match, match.span)
            above = match
    elements = ((NOTICE, [f"{frame.notice}\n"] * bool(frame.notice)), (INSTRUCTIONS, wishes), (OPENING, data))
    return "\n".join(f"{opening}{''.join(lines)}{CLOSING}" for opening, lines in elements if lines)


def needs_gap(above: Match | None, match: Match | None) -> bool:
    """Whether a turn would read as the reply to the line above it in its section, which it is not."""
    if above is None or match is None or not is_turn(match.entry) or above.shared != match.shared:
        return False
    before, entry = above.entry, match.entry
    is_other_side = before.speaker not in (None, entry.speaker)
    return is_other_side and match.follows != before.key and (entry.voice == "assistant" or asks(before))


def _asked(telling: Telling) -> str:
    return telling.said.question and f"(asked: {telling.said.question}) "


def _label(name: str) -> str:
    return " ".join(name[:_LONGEST_NAME].split()).replace(": ", ":")


def _inert(text: str) -> str:
    if not text.isprintable():
        text = " ¶ ".join(filter(None, text.splitlines())).encode(errors="replace").decode()
    if "<" in text:
        text = _OUR_TAG.sub("&lt;", text)
    return text
