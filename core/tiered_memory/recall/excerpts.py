"""How much of a memory to show."""

from bisect import bisect_left
from collections.abc import Callable, Collection

from tiered_memory.entry import Entry, Span
from tiered_memory.text.passages import sentences
from tiered_memory.text.terms import terms, words

_REACH = 2  # passages on each side of the one that matched
_SHORTEST_CUT = 20  # characters; less than this of a sentence says nothing


def excerpt(
    entry: Entry, passage: Span, wanted: Collection[str], fits: Callable[[Span], bool]
) -> Span | None:
    """The longest run of whole sentences that fits, around the best one in `passage`."""
    place = bisect_left(entry.spans, passage)
    near = entry.spans[max(place - _REACH, 0) : place + _REACH + 1]
    parts = [part for span in near for part in sentences(entry.text, span)]

    def overlap(number: int) -> int:
        text = entry.text[slice(*parts[number])]
        return len(terms(text, words(text)).intersection(wanted))

    first = last = max(
        (i for i, (start, _) in enumerate(parts) if passage[0] <= start < passage[1]), key=overlap, default=0
    )
    if not fits(parts[first]):
        return None
    while True:
        before = first, last
        if last + 1 < len(parts) and fits((parts[first][0], parts[last + 1][1])):
            last += 1
        if first and fits((parts[first - 1][0], parts[last][1])):
            first -= 1
        if (first, last) == before:
            return parts[first][0], parts[last][1]


def opening(entry: Entry, passage: Span, fits: Callable[[Span], bool]) -> Span | None:
    """As many of the passage's first words as fit, for when not even a sentence does."""
    start, end = passage
    ends = range(start + _SHORTEST_CUT, end)
    fitting = bisect_left(ends, True, key=lambda stop: not fits((start, stop)))
    if not fitting:
        return None
    stop = ends[fitting - 1]
    space = entry.text.rfind(" ", ends[0], stop + 1)
    return start, space if space > 0 else stop
