"""What a write means for the profile: new words are read, and take their place among what is known."""

from collections.abc import Callable
from datetime import timedelta, timezone
from typing import Final

import regex

from tiered_memory.entry import Entry, Mention, Span, Statement, Vectors, digest, to_datetime, to_micros
from tiered_memory.profile.changes import Changes
from tiered_memory.profile.known import Telling, added_as, is_message, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import SURE, Reader
from tiered_memory.reading.secrets import occurrences
from tiered_memory.reading.subjects import likeliest
from tiered_memory.records import Tier
from tiered_memory.text.dates import end_of
from tiered_memory.text.passages import passage_texts, split
from tiered_memory.text.terms import words

_KEPT: Final = ("fact", "instruction", "withdrawal", "session_rule")
_ORDERS: Final = ("instruction", "session_rule")
_LONGEST_RULE: Final = 1_000  # characters of a note, past which it is a document
_TOKEN: Final = regex.compile(r"\w+|\S")


class Intake:
    """`profile` is a draft that has the unread memories. `changes.entries` has all that they change."""

    def __init__(self, profile: Profile, reader: Reader, vector_of: Callable[[Telling], Vectors]) -> None:
        self._profile, self._reader = profile, reader
        self.changes = Changes(profile, reader, vector_of)

    def unsay(self, id: str) -> list[str]:
        """An edited message was never said: what it ended holds again. Returns what was learned from it."""
        chat = self._profile.chat
        learned = {entry.id: entry for entry in chat.values() if entry.by_model and entry.source == id}
        for entry in learned.values():
            self._profile.put((entry,), ())
        causes = {id, *learned}
        for entry in [each for each in chat.values() if any(mark.cause in causes for mark in each.stale)]:
            self.changes.put(entry, stale=tuple(mark for mark in entry.stale if mark.cause not in causes))
            for told in tellings_in(entry):
                if told.ended and told.ended.cause in causes:
                    self.changes.reconsider(told)
        return list(learned)

    def read(self, entry: Entry, before: str, earlier: Entry | None) -> None:
        """`before` is what a message answers, and `earlier` is the memory as it last was."""
        self.changes.put(entry, mentions=self.changes.latest(entry).mentions or ())
        was = list(tellings_in(earlier)) if earlier and earlier.mentions else []
        was = [told for told in was if not told.is_the_applications]
        if is_message(entry):
            found = self._in_message(entry, before)
        elif not entry.by_model and (held := was[0] if was else self._corrected_by(entry)):
            return self.changes.correct(self._of_note(entry, held))
        else:
            found = [self._of_note(entry, None)]
        for new in found:
            # Words that are read again are the fact that they were, and an edit beside them revives nothing.
            old = next((told for told in was if told.text == new.text), new)
            if old is not new and old.ended and old.at == new.at:
                self.changes.end(new, old.ended)
            self.changes.add(Telling(self.changes.latest(entry), new.mention).but(fact=old.fact))

    def _in_message(self, entry: Entry, before: str) -> list[Telling]:
        reading = self._reader.read(entry.text, before)
        for said in reading:
            if said.kind == "secret" and said.confidence >= SURE and entry.origin == "chat":
                self._hide(entry.text[said.start : said.end], entry.session)
        # Between two named people, "never give up" is advice to the other.
        kinds = _KEPT if "user" in (entry.speaker, entry.role) else ("fact",)
        return [_as_new(entry, said) for said in reading if said.kind in kinds]

    def _hide(self, secret: str, session: str | None) -> None:
        """Marks a password that was stored as it was typed, wherever its chat has it."""
        for entry in [each for each in self._profile.chat.values() if each.session == session and each.voice]:
            for span in occurrences(entry.text, secret):
                self.changes.keep(Telling(entry, Mention(Statement(*span, "secret"), "", noticed=False)))

    def _of_note(self, entry: Entry, held: Telling | None) -> Telling:
        """A model's words are never an instruction. The application's are if it pins an order."""
        if held and held.text == entry.text:
            said = held.said._replace(start=0, end=len(entry.text), confidence=1.0, question="")
            return Telling(entry, held.mention._replace(said=said, noticed=False))
        [opening] = passage_texts(entry.text, entry.speaker, (entry.spans or split(entry.text))[:1])
        said = Statement(0, len(entry.text), subjects=likeliest(self._reader.subjects(opening)))
        is_standing = entry.pinned or entry.tier is Tier.PROCEDURAL
        may_order = is_standing and not entry.by_model and entry.voice in (None, "user")
        if (may_order or entry.origin == "chat") and len(entry.text) <= _LONGEST_RULE:
            marked = self._reader.read(entry.text, "")
            reading = [each for each in marked if each.confidence >= SURE]
            if len(reading) == 1 and entry.origin == "chat":
                said = said._replace(role=reading[0].role, name=reading[0].name, days=reading[0].days)
            # Its pin says that it is meant to last, which is what the reader most often doubts.
            is_order = may_order and any(each.kind in _ORDERS for each in reading or marked)
            keys = tuple(key for each in reading for key in each.keys)
            said = said._replace(kind="instruction" if is_order else "fact", keys=keys)
        said = said._replace(kind=added_as(entry) or (held.said if held else said).kind)
        return _as_new(entry, said, held.fact if held else entry.id)

    def _corrected_by(self, note: Entry) -> Telling | None:
        """A correction or a pin is stored under its fact's id."""
        if not note.source:
            return None
        fact, source = self._profile.facts.get(note.id), self._profile.chat.get(note.source)
        if others := [told for told in fact.tellings if told.entry.id != note.id] if fact else []:
            return max(others, key=lambda told: (told.text == note.text, told.holds(), told.order))
        if not source or not (span := _format_2_span(note.id, source)):
            return None
        told = next((t for t in tellings_in(source) if t.said.start < span[1] and span[0] < t.said.end), None)
        if not (told and told.mention.noticed):  # our reader saw no fact there
            self.changes.keep(told := _as_new(source, Statement(*span)))
        return told


def _as_new(entry: Entry, said: Statement, id: str | None = None) -> Telling:
    """Only a note comes with an `id`. The same words are the same fact, even to workers that are apart."""
    told, until = Telling(entry, Mention(said, "", noticed=id is None)), None
    if said.days is not None and told.subject != "allergy":
        day = to_datetime(told.at).astimezone(timezone(timedelta(minutes=entry.offset)))
        until = to_micros(end_of(told.text, day, said.days) or day + timedelta(days=said.days))
    session = entry.session if said.kind == "session_rule" else None
    id = id or digest("fact", told.person, session, *words(told.text))
    return told.but(fact=id, until=until)


def _format_2_span(id: str, message: Entry) -> Span | None:
    """Format 2 made a fact's id from up to 500 characters, near the start or the end of its message."""
    text = message.text
    tokens = [token.span() for token in _TOKEN.finditer(text) if not 8_000 < token.start() < len(text) - 600]
    spans = ((a, b) for at, (a, _) in enumerate(tokens) for _, b in tokens[at : at + 250] if b - a <= 500)
    return next((span for span in spans if digest("fact", message.id, text[slice(*span)]) == id), None)
