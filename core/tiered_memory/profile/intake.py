"""What a write means for the profile: new words are read, and take their place among what is known."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tiered_memory.entry import Entry, Mention, Statement, Vectors, digest
from tiered_memory.profile.changes import Changes, mention_of
from tiered_memory.profile.known import Telling, added_as, is_message, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import SURE, Reader
from tiered_memory.reading.secrets import occurrences
from tiered_memory.reading.subjects import likeliest
from tiered_memory.records import Tier
from tiered_memory.text.passages import passage_texts, sentences, split

_KEPT = ("fact", "instruction", "withdrawal", "session_rule")
_LONGEST_RULE = 1_000  # characters of a note, past which it is a document


def undone(profile: Profile, old: Entry) -> Iterator[tuple[Entry, Entry | None]]:
    """An edited message was never said. So what it ended holds again, and what a model learned goes."""
    revived: dict[str, Entry] = {}
    for telling in tellings_in(old):
        fact = profile.facts.get(telling.mention.fact)
        if not fact or all(each.entry.id == old.id or each.entry.source == old.id for each in fact.holding):
            revived |= {each.entry.id: each.entry for each in profile.ended_by(telling.mention.fact)}
    for entry in revived.values():
        if (stale := tuple(each for each in entry.stale if each.cause != old.id)) != entry.stale:
            yield entry, replace(entry, stale=stale)
    yield from ((entry, None) for entry in profile.chat.values() if entry.by_model and entry.source == old.id)


class Intake:
    """`profile` is a draft that has the unread memories. `changes.entries` has all that they change."""

    def __init__(self, profile: Profile, reader: Reader, vector_of: Callable[[Telling], Vectors]) -> None:
        self._profile, self._reader, self._vector_of = profile, reader, vector_of
        self.changes = Changes(profile, reader, vector_of)

    def read(self, entry: Entry, before: str, earlier: Entry | None) -> None:
        """`before` is what a message answers, and `earlier` is the memory as it last was."""
        entry = self.changes.entries.get(entry.id, entry)
        if is_message(entry):
            reading = self._reader.read(entry.text, before)
            # Between two named people, "never give up" is advice to the other.
            kinds = _KEPT if "user" in (entry.speaker, entry.role) else ("fact",)
            self.changes.add(entry, [mention_of(entry, said) for said in reading if said.kind in kinds])
            for said in reading:
                if said.kind == "secret" and said.confidence >= SURE and entry.origin == "chat":
                    self._hide(entry.text[said.start : said.end], entry.session)
            return
        held = next(tellings_in(earlier), None) if earlier and earlier.mentions else self._corrected_by(entry)
        held = None if held and held.is_the_applications else held
        if held and not entry.by_model:
            self.changes.add(entry, [self._of_note(entry, held)], continues=held.mention.fact)
            return
        fact = held and self._profile.facts.get(held.mention.fact)
        self.changes.add(entry, [self._of_note(entry, None)])
        # A model that rewrites what it had learned says that the fact has changed.
        [new] = tellings_in(self.changes.entries[entry.id])
        for old in fact.holding if fact else ():
            if old.entry.id not in (entry.id, entry.source):
                self.changes.end(old, new.at, new)

    def _hide(self, secret: str, session: str | None) -> None:
        """Marks a password that was stored as it was typed, wherever its chat has it."""
        for entry in [each for each in self._profile.chat.values() if each.session == session and each.voice]:
            if found := [
                Mention(Statement(*at, "secret"), "", False) for at in occurrences(entry.text, secret)
            ]:
                self.changes.put(entry, replace(entry, mentions=(*(entry.mentions or ()), *found)))

    def _of_note(self, entry: Entry, held: Telling | None) -> Mention:
        """A model's words are never an instruction. The application's are if it pins an order."""
        said = Statement(0, len(entry.text))
        [opening] = passage_texts(entry.text, entry.speaker, (entry.spans or split(entry.text))[:1])
        if held and held.text == entry.text:
            said = held.said._replace(start=0, end=len(entry.text), confidence=1.0, question="")
            return Mention(said, entry.id, noticed=False, until=None if entry.pinned else held.mention.until)
        said = said._replace(subjects=likeliest(self._reader.subjects(opening)))
        may_order = (
            not entry.by_model
            and entry.voice in (None, "user")
            and (entry.pinned or entry.tier is Tier.PROCEDURAL)
        )
        if (may_order or entry.origin == "chat") and len(entry.text) <= _LONGEST_RULE:
            reading = [each for each in self._reader.read(entry.text, "") if each.confidence >= SURE]
            is_order = may_order and any(each.kind == "instruction" for each in reading)
            keys = tuple(key for each in reading for key in each.keys)
            said = said._replace(kind="instruction" if is_order else "fact", keys=keys)
        said = said._replace(kind=added_as(entry) or (held.said if held else said).kind)
        return Mention(said, entry.id, noticed=False)

    def _corrected_by(self, note: Entry) -> Telling | None:
        """A correction or a pin is stored under its fact's id, and names the message as its source."""
        if note.by_model or not (source := self._profile.chat.get(note.source or "")):
            return None
        if (fact := self._profile.facts.get(note.id)) and (
            told := [t for t in fact.tellings if t.entry.id != note.id]
        ):
            return max(told, key=lambda telling: (telling.holds(), telling.order))
        # Format 2 made that id from the message's id and a sentence, which our reader may bound otherwise.
        tellings = [telling for telling in tellings_in(source) if telling.mention.noticed]
        for start, end in _trimmed(source.text, sentences(source.text, (0, len(source.text)))):
            if digest("fact", source.id, source.text[start:end]) == note.id:
                tellings = [t for t in tellings if t.said.start < end and start < t.said.end] or [
                    self.changes.adopt(source, Statement(start, end))
                ]
        vector = self._vector_of(Telling(note, Mention(Statement(0, len(note.text)), note.id, noticed=False)))
        return max(tellings, key=lambda telling: float(self._vector_of(telling) @ vector), default=None)


def _trimmed(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in spans:
        words = text[start:end]
        yield end - len(words.lstrip()), start + len(words.rstrip())
