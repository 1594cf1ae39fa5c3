"""A fact, and the places in which it is told."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tiered_memory.entry import FOREVER, Entry, Kind, Mention, Span, Stale, Statement
from tiered_memory.reading.reader import SURE
from tiered_memory.reading.subjects import TOPIC_OF
from tiered_memory.records import Origin, Tier
from tiered_memory.text.terms import terms_of
from tiered_memory.threads import once

_FOR_NOTES = (Tier.SEMANTIC, Tier.PROCEDURAL)
_MAY_WELL = 0.1


def added_as(entry: Entry) -> Kind | None:
    """What the user said that it is, if they added it outside any chat. No reader overrules that."""
    if entry.role != "user" or entry.session is not None or entry.tier not in _FOR_NOTES:
        return None
    return "instruction" if entry.tier is Tier.PROCEDURAL else "fact"


def is_message(entry: Entry) -> bool:
    """Whether facts are looked for within it."""
    is_turn = entry.tier not in _FOR_NOTES or (entry.origin == "chat" and entry.source is None)
    return entry.voice == "user" and is_turn and not added_as(entry)


def is_note(entry: Entry) -> bool:
    """Whether all of it is one fact."""
    is_turn = is_message(entry) or (entry.voice is not None and entry.session is not None)
    return not is_turn and (entry.pinned or entry.tier in _FOR_NOTES)


class Telling:
    """A mention, with the memory that holds it."""

    def __init__(self, entry: Entry, mention: Mention) -> None:
        self.entry, self.mention, self.said, self.fact = entry, mention, mention.said, mention.fact
        self.span: Span = mention.said[:2]
        self.at = entry.at if mention.noticed else max(entry.at, entry.valid_from)
        self.order = self.at, entry.seq, mention.said.start

    @property
    def text(self) -> str:
        """A short answer comes after its question."""
        return f"{self.said.question} {self.entry.text[self.said.start : self.said.end]}".strip()

    @property
    def person(self) -> str:
        """Whom it is about. A note with no speaker is about the user."""
        return self.entry.speaker or "user"

    @property
    def subject(self) -> str:
        return self.said.subjects[0][0] if self.said.subjects else "other"

    @property
    def topic(self) -> str:
        return TOPIC_OF.get(self.subject, "other")

    @once
    def subjects(self) -> set[str]:
        """Those that it may well have."""
        return {subject for subject, chance in self.said.subjects if chance >= _MAY_WELL} or {"other"}

    @once
    def keys(self) -> frozenset[str]:
        return terms_of(" ".join((*self.said.keys, self.said.name)))

    @once
    def ended(self) -> Stale | None:
        start, end = self.span
        return next((stale for stale in self.entry.stale if stale.start < end and start < stale.end), None)

    @property
    def is_corrected(self) -> bool:
        return (ended := self.ended) is not None and ended.by == self.fact

    @property
    def is_the_applications(self) -> bool:
        return not self.mention.noticed and self.entry.origin == "application"

    def but(self, **fields: Any) -> "Telling":
        return Telling(self.entry, self.mention._replace(**fields))

    def holds(self, at: int = FOREVER) -> bool:
        """Whether it had been said by then, and not ended or withheld."""
        ended = self.ended
        return not self.entry.withheld and self.at <= at and (ended is None or ended.since > at)


def tellings_in(entry: Entry) -> Iterator[Telling]:
    for mention in entry.mentions or ():
        if mention.noticed or (is_note(entry) and mention.said.kind != "secret"):
            yield Telling(entry, mention)
    if not entry.mentions and (entry.pinned or is_note(entry)):
        said = Statement(0, len(entry.text), added_as(entry) or "fact")
        yield Telling(entry, Mention(said, entry.id, noticed=False))


def facts_in(entry: Entry) -> set[str]:
    return {telling.fact for telling in tellings_in(entry)}


@dataclass(eq=False)
class Known:
    """One fact or instruction, however often and in whatever words it was told. Oldest first."""

    id: str
    tellings: tuple[Telling, ...]

    @once
    def holding(self) -> list[Telling]:
        return [telling for telling in self.tellings if telling.holds()]

    @once
    def shown(self) -> Telling:
        """The words that stand for it: a correction or a pin, or else the user's own, or else a model's."""
        return max(self.holding or self.tellings, key=_precedence)

    @once
    def kind(self) -> str:
        return self.shown.said.kind

    @property
    def origin(self) -> Origin:
        return self.shown.entry.origin

    @once
    def is_pinned(self) -> bool:
        return any(telling.entry.pinned for telling in self.holding)

    @once
    def is_sure(self) -> bool:
        return any(telling.said.confidence >= SURE for telling in self.tellings)

    @once
    def until(self) -> int | None:
        """When it is over by itself, as it was last told."""
        return None if self.is_pinned else (self.holding or self.tellings)[-1].mention.until

    def standing(self, at: int = FOREVER) -> list[Telling]:
        """Those that had not ended by then. What is withheld counts, since it may be restored."""
        return [told for told in self.tellings if not told.ended or told.ended.since > at]

    def is_current(self, now: int) -> bool:
        return bool(self.holding) and (self.until is None or now < self.until)


def _precedence(telling: Telling) -> tuple[object, ...]:
    entry, is_noticed = telling.entry, telling.mention.noticed
    return not entry.withheld, not telling.is_corrected, not entry.by_model, not is_noticed, telling.order
