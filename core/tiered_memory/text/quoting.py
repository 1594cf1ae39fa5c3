"""The parts of a message that its form alone shows not to be the writer's own words."""

import json
from contextlib import suppress
from typing import Final

import regex

_LONGEST_HEADER: Final = 2_000
# A label in brackets, an element, or a fenced block, with the space after it.
_HEADER: Final = regex.compile(
    r"\s*+(?:\[[^\[\]\n]{1,200}+\](?![(,.])|<([\w-]{1,40})[^<>]{0,200}+>.*?</\1>|```.*?```):?\s*+",
    regex.DOTALL,
)
# Something left open runs to the end, so that nothing is looked for twice.
_QUOTED: Final = regex.compile(
    r"(?s:(```|~~~).*?(?:\1|\Z))|^[ \t]{0,8}>.*"
    r"|^\[(?P<label>[^\[\]\n]{1,60})\]\s(?s:.{0,4000}?)\[(?:/|end of |end )(?P=label)\]",
    regex.MULTILINE | regex.IGNORECASE,
)


def body_start(text: str) -> int:
    """Where a message begins, after whatever a host has put before it: labels, elements or lines of JSON."""
    start, opening = 0, text[:_LONGEST_HEADER]
    while (end := _header_end(opening, start)) and text[end : end + _LONGEST_HEADER].strip():
        start = end
    return start


def without_quotations(text: str) -> str:
    """With code and quoted blocks blanked out. The length stays, so that offsets hold."""
    return _QUOTED.sub(lambda found: " " * len(found[0]), text)


def _header_end(text: str, start: int) -> int | None:
    if text.startswith('{"', start):
        with suppress(ValueError, RecursionError):
            rest = text[json.JSONDecoder().raw_decode(text, start)[1] :]
            return len(text) - len(rest.lstrip())
    return found.end() if (found := _HEADER.match(text, start)) else None
