"""What is left of a memory once something is taken from it, for good or for a while."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Final, NamedTuple

from tiered_memory.entry import FOREVER, Entry, Hold, Span, Versions, digest
from tiered_memory.reading.reader import SURE

_LOOSE: Final = " \t\r\n,;:，、；–—-"
_STOPS: Final = ".!?…。"


class Take(NamedTuple):
    id: str
    facts: frozenset[str] = frozenset()  # those of its facts that go
    rest: bool = False  # and whether the words that state no fact go too
    versions: frozenset[int] = frozenset()  # or else only these earlier versions, by `seq`
    starts: frozenset[int] = frozenset()  # where further facts start, in a message that is still to be read

    def joined(self, other: "Take") -> "Take":
        facts, rest = self.facts | other.facts, self.rest or other.rest
        return Take(self.id, facts, rest, frozenset() if facts or rest else self.versions | other.versions)


def cut(versions: Versions, take: Take) -> Versions:
    """Earlier versions may hold the same words, so a message that is cut loses them."""
    entry = versions[-1]
    if take.rest:
        left = _reduced(entry, _spans(entry, spared := _spared(entry, take)))
        # A request that spared all that is left has nothing more to withhold.
        holds = tuple(hold for hold in entry.holds if not spared.issubset(hold.spares))
        return with_holds(left, holds) if entry.holds else left
    if take.versions:
        return tuple(version for version in versions if version.seq not in take.versions)
    edges = [0, *(edge for span in _spans(entry, take.facts) for edge in span), len(entry.text)]
    return _reduced(entry, zip(edges[::2], edges[1::2], strict=True))


def withheld(versions: Versions, take: Take, id: str, until: int) -> Versions:
    """What an earlier release withheld never comes to expire, and asking twice does not put the end off."""
    entry, spared = versions[-1], _spared(versions[-1], take)
    if entry.withheld and not entry.holds:
        return versions
    if entry.holds and until < FOREVER and spared >= _spared_by_all(entry):
        until = min(until, entry.held_until)
    return with_holds(versions, (*entry.holds, Hold(id, until, tuple(sorted(spared)))))


def with_holds(versions: Versions, holds: tuple[Hold, ...]) -> Versions:
    return tuple(replace(version, withheld=bool(holds), holds=holds) for version in versions)


def rest_id(id: str) -> str:
    return digest(id, "rest")


def rest_of(versions: Versions) -> Versions:
    """A withheld memory's other facts live on in a memory of their own, so that no text is half hidden."""
    if not versions or not (entry := versions[-1]).holds:
        return ()
    apart = replace(entry, id=rest_id(entry.id), source=entry.id, archived=True, withheld=False, holds=())
    return _reduced(apart, _spans(entry, _spared_by_all(entry)))


def other_half(entry: Entry, get: Callable[[str], Versions]) -> Entry | None:
    """A withheld memory's rest, or the withheld memory whose rest this is."""
    whole = get(entry.source) if entry.source and entry.id == rest_id(entry.source) else ()
    if whole and whole[-1].holds:
        return whole[-1]
    return next(iter(get(rest_id(entry.id))), None) if entry.holds else None


def _spared(entry: Entry, take: Take) -> set[str]:
    """A note is all one fact, which does not outlast its words."""
    sure = [m for m in entry.mentions or () if m.said.confidence >= SURE and (m.noticed or not take.rest)]
    return {m.fact for m in sure if m.fact and m.said.start not in take.starts} - take.facts


def _spared_by_all(entry: Entry) -> set[str]:
    return set.intersection(*(set(hold.spares) for hold in entry.holds))


def _spans(entry: Entry, facts: Iterable[str]) -> list[Span]:
    return sorted(m.said[:2] for m in entry.mentions or () if m.fact in facts)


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
