"""What is left of a memory once something is taken from it, for good or for a while."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final, NamedTuple

from tiered_memory.entry import Entry, Hold, Span, Versions, digest

_LOOSE: Final = " \t\r\n,;:，、；–—-"
_STOPS: Final = ".!?…。"


class Take(NamedTuple):
    id: str
    facts: frozenset[str]  # those of its facts that go
    rest: bool  # and whether the words that state no fact go too
    versions: frozenset[int] = frozenset()  # or else only these earlier versions, by `seq`


def rest_id(id: str) -> str:
    """Of the memory that keeps a withheld message's other facts, so that no text is ever half hidden."""
    return digest(id, "rest")


def cut(versions: Versions, take: Take) -> Versions:
    """Earlier versions may hold the same words, so a message that is cut loses them."""
    entry = versions[-1]
    if take.versions:
        return tuple(version for version in versions if version.seq not in take.versions)
    if take.rest:
        spared = _spared(entry, take)
        left = _reduced(entry, _spans(entry, spared))
        # A request that spared all that is left has nothing more to withhold.
        holds = tuple(hold for hold in entry.holds if not spared.issubset(hold.spares))
        return with_holds(left, holds) if entry.holds else left
    edges = [0, *(edge for span in _spans(entry, take.facts) for edge in span), len(entry.text)]
    return _reduced(entry, zip(edges[::2], edges[1::2], strict=True))


def withheld(versions: Versions, take: Take, id: str, until: int) -> Versions:
    """What the application withheld is left as it is, so that it does not come to expire."""
    entry = versions[-1]
    if entry.withheld and not entry.holds:
        return versions
    return with_holds(versions, (*entry.holds, Hold(id, until, tuple(sorted(_spared(entry, take))))))


def with_holds(versions: Versions, holds: tuple[Hold, ...]) -> Versions:
    return tuple(replace(version, withheld=bool(holds), holds=holds) for version in versions)


def rest_of(versions: Versions) -> Versions:
    """The facts of a withheld message that no request took, if there are any."""
    if not versions or not (entry := versions[-1]).holds:
        return ()
    spared = set.intersection(*(set(hold.spares) for hold in entry.holds))
    apart = replace(entry, id=rest_id(entry.id), source=entry.id, archived=True, withheld=False, holds=())
    return _reduced(apart, _spans(entry, spared))


def _spared(entry: Entry, take: Take) -> set[str]:
    sure = (m for m in entry.mentions or () if m.noticed and m.said.confidence >= 0.5)
    return {mention.fact for mention in sure} - take.facts


def _spans(entry: Entry, facts: Iterable[str]) -> list[Span]:
    return [(m.said.start, m.said.end) for m in entry.mentions or () if m.fact in facts]


def _reduced(entry: Entry, kept: Iterable[Span]) -> Versions:
    """With only these parts of its text, and what is known of them."""
    text, mentions, stale = "", [], []
    for start, end in kept:
        part = entry.text[start:end].lstrip(_LOOSE + _STOPS * bool(start))
        start, part = end - len(part), part.rstrip(_LOOSE)
        if any(map(str.isalnum, part)):
            text += " " * bool(text)
            end, shift = start + len(part), len(text) - start
            mentions += [
                mention._replace(said=mention.said._replace(start=low + shift, end=high + shift))
                for mention in entry.mentions or ()
                if (low := max(mention.said.start, start)) < (high := min(mention.said.end, end))
            ]
            stale += [
                old._replace(start=low + shift, end=high + shift)
                for old in entry.stale
                if (low := max(old.start, start)) < (high := min(old.end, end))
            ]
            text += part
    bare = replace(entry, spans=(), vectors=None)
    return (replace(bare, text=text, mentions=tuple(mentions), stale=tuple(stale)),) if text else ()
