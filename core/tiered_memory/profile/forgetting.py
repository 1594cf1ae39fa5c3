"""What a deletion takes. Making a `Loss` changes nothing, so the same one serves as the preview."""

from collections.abc import Callable, Collection, Iterable
from typing import Final

from tiered_memory.entry import Entry, Versions
from tiered_memory.profile.echoes import Part, Parts, is_repeated, values_of
from tiered_memory.profile.exchanges import Exchange, exchanges
from tiered_memory.profile.known import Known, Telling, facts_in, is_message, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.profile.removal import Take, cut, other_half
from tiered_memory.reading.reader import SURE, Reader
from tiered_memory.text.passages import around
from tiered_memory.text.terms import terms_of, words
from tiered_memory.threads import once

_MOST_ASKED: Final = 30  # texts with only some of a fact's words, about which the reader is asked


class Loss:
    """Collects what goes. That which shares a fact's words is `sure`, and what a model linked is `guessed`.

    `get` gives a memory by its id, `scratch` has those of the working ones, and `may_take` bounds the reach.
    """

    def __init__(
        self,
        profile: Profile,
        get: Callable[[str], Versions],
        scratch: Collection[str],
        reader: Reader,
        may_take: Callable[[Entry], bool],
    ) -> None:
        self.sure: dict[str, Take] = {}
        self.guessed: dict[str, Take] = {}
        self.found = 0  # of the ids that were named
        self.is_all = False  # other workers' scratch goes too
        self._profile, self._get, self._scratch = profile, get, scratch
        self._reader, self._may_take = reader, may_take
        self._followed: set[str] = set()

    @property
    def entries(self) -> list[Entry]:
        """Those that go, whole or in part, oldest first. If only a memory's past goes, that version."""
        found = (
            next(v for v in reversed(self._get(id)) if v.seq in take.versions or not take.versions)
            for id, take in (self.guessed | self.sure).items()
        )
        return sorted(found, key=lambda entry: (entry.at, entry.seq, entry.id))

    def spare(self, ids: Collection[str]) -> None:
        halves = (other_half(entry, self._get) for id in ids for entry in self._get(id)[-1:])
        for id in (*ids, *(half.id for half in halves if half)):
            self.sure.pop(id, None), self.guessed.pop(id, None)

    def make_sure(self) -> None:
        """For a caller who has seen the preview, or will treat all alike."""
        self.sure |= {id: take.joined(self.sure.get(id, take)) for id, take in self.guessed.items()}
        self.guessed = {}

    def take(self, entry: Entry, sparing: Collection[str] = (), *, is_guess: bool = False) -> None:
        """All of a memory but these facts, with its reply and what was learned from it."""
        self._take(entry, facts_in(entry).difference(sparing), True, is_guess)

    def take_fact(self, fact: Known) -> None:
        """Every mention and every echo. The other words of its messages stay."""
        tellings = [told for told in fact.tellings if self._may_take(told.entry)]
        if fact.id in self._followed or not tellings:
            return
        self._followed.add(fact.id)
        for told in tellings:
            self._take(told.entry, {fact.id}, not told.mention.noticed, _is_linked(told, fact))
            for past in () if told.mention.noticed else self._get(told.entry.id)[:-1]:
                for old in tellings_in(past):
                    self._take_echoes(old, _is_linked(told, fact))
        for told in {told.text: told for told in reversed(tellings)}.values():
            self._take_echoes(told, _is_linked(told, fact), anywhere=not told.is_corrected)
        near = [part for part, is_echo in self._parts.sharing(fact.shown) if not is_echo][:_MOST_ASKED]
        near += [part for told in tellings for part in self._learned(told.entry)]
        for part in near:
            if part.fact != fact.id and self._concerns(fact.shown, part):
                self._take_part(part, is_guess=True)
        for part in self._parts.filed.get(fact.id, ()):
            if self._is_past(part.entry):
                self._take_part(part)

    def take_memory(self, entry: Entry) -> None:
        """A fact that no message then tells loses its notes, and words that none has lose their echoes."""
        self.take(entry)
        for told in (told for told in tellings_in(entry) if told.mention.noticed):
            others = self._profile.facts[told.fact].tellings
            left = [t for t in others if t.fact not in self.sure.get(t.entry.id, Take("")).facts]
            said = [t for t in left if t.mention.noticed]
            for note in () if said else left:
                self.take(note.entry)
                self._take_echoes(note)
            if not any(is_repeated(values_of(told), terms_of(t.text)) for t in said):
                self._take_echoes(told)

    def take_exchange(self, entry: Entry) -> None:
        """A memory or the message that it answers, with all that they tell."""
        exchange = self._exchanges.get(entry.id)
        asked = exchange.messages if exchange and entry.voice != "tool" else []
        # In a group we cannot tell whom a reply answered, so only the last speaker's words go.
        speaker = asked[-1].speaker if asked and entry.voice == "assistant" else entry.speaker
        for each in entry, *(message for message in asked if message.speaker == speaker):
            self.take_memory(each)
            for id in sorted(facts_in(each) & self._profile.facts.keys()):
                self.take_fact(self._profile.facts[id])

    def take_last(self, speaker: str, session: str, before: str) -> None:
        """What "forget that" means: the last thing that was said, or else what the assistant recalled."""
        said = (m for exchange in self._exchanges.values() for m in exchange.messages if self._may_take(m))
        for last in [m for m in said if (m.speaker, m.session) == (speaker, session)][-1:]:
            self.take_exchange(last)
        if not any(self._profile.facts[id].is_sure for id in self._followed):
            for fact in self._profile.listed:
                if fact.shown.person == speaker and is_repeated(values_of(fact.shown), terms_of(before)):
                    self.take_fact(fact)

    def take_everything(self) -> None:
        """But for the replies to other people."""
        for *_, entry in self._chat:
            asked = self._exchanges[entry.id].messages if entry.id in self._exchanges else []
            if not asked or any(map(self._may_take, asked)):
                self.take(entry)

    def take_topic(self, versions: Iterable[Entry], facts: Collection[str]) -> None:
        """These versions of memories, but for the facts in them that are on something else."""
        for entry in dict.fromkeys(versions):
            meant = frozenset(facts_in(entry).intersection(facts))
            left = cut((entry,), Take(entry.id, meant, True))
            if not left or words(left[0].text) != words(entry.text):
                self._take(entry, meant, True)
            for told in (told for told in tellings_in(entry) if told.fact in meant):
                if told.fact in self._profile.facts and not (told.is_corrected or self._is_past(entry)):
                    self.take_fact(self._profile.facts[told.fact])
                self._take_echoes(told)

    def _take(self, entry: Entry, facts: Collection[str], rest: bool, is_guess: bool = False) -> None:
        """Some of a version's facts and perhaps the `rest` of its words, with all that follows from that."""
        if not self._may_take(self._get(id := entry.id)[-1]):
            return
        takes, is_past = self.guessed if is_guess else self.sure, self._is_past(entry)
        take = Take(id, versions=frozenset([entry.seq])) if is_past else Take(id, frozenset(facts), rest)
        earlier = takes.get(id, Take(id))
        takes[id] = take = take.joined(earlier)
        if take == earlier or is_past:
            return
        if (half := other_half(entry, self._get)) and (shared := take.facts & facts_in(half)):
            self._take(half, shared, False, is_guess)
        if is_message(entry):
            for reply in self._exchanges[id].replies if id in self._exchanges else ():
                self.take(reply, is_guess=is_guess)
            left = cut((entry,), take)
            for part in self._learned(entry):
                if not left or (take.rest and part.fact not in facts_in(left[0])):
                    self._take_part(part, is_guess)

    def _take_part(self, part: Part, is_guess: bool = False) -> None:
        is_rest = part.fact is None or not is_message(part.entry)
        self._take(part.entry, [part.fact] if part.fact else [], is_rest, is_guess)

    def _take_echoes(self, told: Telling, is_guess: bool = False, *, anywhere: bool = False) -> None:
        """Later replies that repeat it. Of other words that do, the reader is asked if they mean it."""
        for part, is_echo in self._parts.sharing(told):
            is_reply = part.entry.voice in ("assistant", "tool")
            if is_echo and part.fact != told.fact and (is_reply or anywhere):
                is_beside = part.fact is None and part.entry.id == told.entry.id
                if is_beside or (is_reply and part.entry.at >= told.entry.at) or self._concerns(told, part):
                    self._take_part(part, is_guess)

    def _concerns(self, told: Telling, part: Part) -> bool:
        return self._reader.concerns(told.text, around(part.text, terms_of(told.text))) >= SURE

    def _is_past(self, version: Entry) -> bool:
        return version.seq != self._get(version.id)[-1].seq

    def _learned(self, message: Entry) -> list[Part]:
        return [part for part in self._parts.filed.get(message.id, ()) if part.entry.by_model]

    @once
    def _chat(self) -> list[Versions]:
        memories = filter(None, map(self._get, (*self._profile.chat, *self._scratch)))
        return [versions for versions in memories if versions[-1].voice or versions[-1].origin == "chat"]

    @once
    def _exchanges(self) -> dict[str, Exchange]:
        return exchanges(self._chat)

    @once
    def _parts(self) -> Parts:
        return Parts(entry for versions in self._chat if self._may_take(versions[-1]) for entry in versions)


def _is_linked(told: Telling, fact: Known) -> bool:
    """Whether only a model says that these words tell the fact."""
    is_own = told is fact.shown or told.is_corrected or told.entry.source
    return not (is_own or is_repeated(values_of(fact.shown), terms_of(told.text)))
