"""What a deletion takes. Making a `Loss` changes nothing, so the same one serves as the preview."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Final, NamedTuple

from tiered_memory.entry import Entry, Versions
from tiered_memory.profile.echoes import is_repeated, values_of
from tiered_memory.profile.known import Known, Telling, is_message, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.profile.removal import Take, rest_id
from tiered_memory.reading.reader import SURE, Reader
from tiered_memory.text.passages import around
from tiered_memory.text.terms import terms_of
from tiered_memory.threads import once

_MOST_ASKED: Final = 30  # texts with only a part of a fact's words, about which the reader is asked


class Exchange(NamedTuple):
    """What one or more people said, and what came of it: tools' results and replies."""

    messages: list[Entry]
    replies: list[Entry]


def exchanges(entries: Iterable[Entry]) -> list[Exchange]:
    """Each session's, in order. A tool's result is stored just before the turn that it served."""
    sessions: dict[str | None, list[Exchange]] = defaultdict(list)
    results: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.at, entry.seq)):
        chat = sessions[entry.session]
        if entry.voice == "tool":
            results[entry.session].append(entry)
        elif is_message(entry):
            if not chat or chat[-1].replies:
                chat.append(Exchange([], []))
            chat[-1].messages.append(entry)
        elif entry.voice == "assistant":
            chat += [] if chat else [Exchange([], [])]
            chat[-1].replies.extend([*results.pop(entry.session, ()), entry])
    return [exchange for chat in sessions.values() for exchange in chat]


class Loss:
    """Collects what goes. That which shares a fact's words is `sure`, and what a model linked is `guessed`.

    `scratch` is the working memories, and `may_take` says which memories are within reach.
    """

    def __init__(
        self,
        profile: Profile,
        scratch: Sequence[Entry],
        reader: Reader,
        may_take: Callable[[Entry], bool] = lambda _: True,
    ) -> None:
        self.sure: dict[str, Take] = {}
        self.guessed: dict[str, Take] = {}
        self.found = 0  # of the ids that were named
        self.is_all = False
        self._profile, self._scratch, self._reader, self._may_take = profile, scratch, reader, may_take
        self._taken: dict[str, Entry] = {}
        self._followed: set[str] = set()

    @property
    def entries(self) -> list[Entry]:
        """Those that go, whole or in part, oldest first."""
        return sorted(
            map(self._taken.__getitem__, self.guessed | self.sure), key=lambda entry: (entry.at, entry.seq)
        )

    def spare(self, ids: Collection[str]) -> None:
        for id in ids:
            self.sure.pop(id, None), self.guessed.pop(id, None)

    def make_sure(self) -> None:
        """For a caller who has seen the preview, or will have no waiting."""
        while self.guessed:
            id, take = self.guessed.popitem()
            other = self.sure.get(id, take)
            self.sure[id] = Take(id, take.facts | other.facts, take.rest or other.rest)

    def take_fact(self, fact: Known, *, is_guess: bool = False) -> None:
        """Every mention and every echo. The other words of its messages stay."""
        if fact.id in self._followed:
            return
        self._followed.add(fact.id)
        own = [fact.shown, *(telling for telling in fact.tellings if telling.is_corrected)]
        values = [value for telling in own for value in values_of(telling)]
        for telling in fact.tellings:
            entry = telling.entry
            is_linked = not (telling in own or entry.source or is_repeated(values, terms_of(telling.text)))
            rest = entry.text[: telling.said.start] + "\n" + entry.text[telling.said.end :]
            is_whole = not telling.mention.noticed or is_repeated(values, terms_of(rest))
            self._take(entry, {fact.id}, is_whole, is_guess or is_linked)
        self._take_echoes(fact, is_guess)

    def take_memory(self, entry: Entry, *, is_guess: bool = False) -> None:
        """With its reply, and the echoes of any fact that is then told nowhere."""
        if (
            entry.source
            and entry.id == rest_id(entry.source)
            and (whole := self._profile.chat.get(entry.source))
        ):
            self._take(whole, _facts_in(entry), False, is_guess)
        self._take(entry, _facts_in(entry), True, is_guess)
        for telling in tellings_in(entry):
            fact = self._profile.facts.get(telling.mention.fact)
            if fact and self._profile.chat and all(map(self._is_taken, fact.tellings)):
                self._take_echoes(fact, is_guess)

    def take_exchange(self, entry: Entry, *, is_guess: bool = False) -> None:
        """A memory with all that it tells, and the rest of the exchange that it is part of."""
        self.take_memory(entry, is_guess=is_guess)
        exchange = self._exchange_of.get(entry.id)
        # In a group we cannot tell whom a reply answered, so only the last speaker's words go.
        asked = exchange.messages if exchange and entry.voice == "assistant" else []
        for told in entry, *(message for message in asked if message.speaker == asked[-1].speaker):
            self.take_memory(told, is_guess=is_guess)
            for id in _facts_in(told) & self._profile.facts.keys():
                self.take_fact(self._profile.facts[id], is_guess=is_guess)

    def take_last(self, speaker: str | None, session: str | None, before: str) -> None:
        """What "forget that" means: the last thing that was said, or else what the assistant recalled."""
        own = [
            message
            for message in self._chat
            if (message.speaker, message.session) == (speaker, session)
            and is_message(message)
            and not message.source
        ]
        last = max(own, key=lambda message: (message.at, message.seq), default=None)
        said = [m for m in self._exchange_of[last.id].messages if m.speaker == speaker] if last else []
        for message in said:
            self.take_exchange(message)
        if not any(t.said.confidence >= SURE for message in said for t in tellings_in(message)):
            found = terms_of(before)
            for fact in self._profile.listed:
                if fact.shown.person == speaker and is_repeated(values_of(fact.shown), found):
                    self.take_fact(fact)

    def take_everything(self) -> None:
        """But for the replies to other people."""
        for entry in self._chat:
            if (
                (exchange := self._exchange_of.get(entry.id)) is None
                or any(map(self._may_take, exchange.messages))
                or not exchange.messages
            ):
                self._take(entry, _facts_in(entry), True, False)

    def take_all(self, entries: Iterable[Entry]) -> None:
        """Each of a scope's memories that is within reach, whoever it answered."""
        self.is_all = True
        for entry in entries:
            self._take(entry, _facts_in(entry), True, False)

    def take_held(self, id: str) -> None:
        for entry in self._chat:
            for hold in (hold for hold in entry.holds if hold.id == id):
                self._take(entry, _facts_in(entry).difference(hold.spares), True, False)

    def take_topic(self, entries: Iterable[Entry], facts: Collection[str]) -> None:
        """These memories, but for the facts in them that are on something else."""
        for entry in entries:
            self._take(entry, _facts_in(entry).intersection(facts), True, False)
        for id in facts:
            self.take_fact(self._profile.facts[id])

    def take_versions(self, versions: Versions, seqs: Collection[int]) -> None:
        if versions[-1].seq not in seqs and versions[-1].id not in self.sure and self._may_take(versions[-1]):
            self._taken[versions[-1].id] = next(version for version in versions if version.seq in seqs)
            self.sure[versions[-1].id] = Take(versions[-1].id, frozenset(), False, frozenset(seqs))

    def _take(self, entry: Entry, facts: Collection[str], is_whole: bool, is_guess: bool) -> None:
        is_rest = entry.source in self._profile.chat and entry.id == rest_id(entry.source or "")
        if is_rest or not self._may_take(entry):  # that follows the message that it was left of
            return
        takes = self.guessed if is_guess else self.sure
        earlier = takes.get(entry.id) or Take(entry.id, frozenset(), False)
        self._taken[entry.id] = entry
        takes[entry.id] = take = Take(entry.id, earlier.facts.union(facts), earlier.rest or is_whole)
        if take == earlier or not is_message(entry):
            return
        for reply in self._exchange_of[entry.id].replies if entry.id in self._exchange_of else ():
            self._take(reply, _facts_in(reply), True, is_guess)
        for learned in self._learned.get(entry.id, ()) if take.rest else ():
            if not _facts_in(learned) & (_facts_in(entry) - take.facts):
                self._take(learned, _facts_in(learned), True, is_guess)

    def _is_taken(self, telling: Telling) -> bool:
        takes = filter(None, (each.get(telling.entry.id) for each in (self.sure, self.guessed)))
        return any(telling.mention.fact in take.facts for take in takes)

    def _take_echoes(self, fact: Known, is_guess: bool) -> None:
        tellings = {telling.text: telling for telling in fact.tellings if self._may_take(telling.entry)}
        if not tellings or fact.kind != "fact":
            return
        values = [value for telling in tellings.values() for value in values_of(telling)]
        wanted = frozenset[str]().union(*(value.terms | value.context for value in values))
        holders = {telling.entry.id for telling in fact.tellings}
        since, doubtful = min(telling.entry.at for telling in fact.tellings), []
        for entry in self._chat:
            if entry.id in holders or not (shared := wanted & (found := self._terms(entry))):
                continue
            is_echo = is_repeated(values, found)
            if is_echo and not is_message(entry) and entry.at >= since:
                self._take(entry, _facts_in(entry), True, is_guess)
            elif entry.at >= since or is_message(entry):
                doubtful.append((is_echo, len(shared), entry.seq, entry))
        doubtful.sort(key=lambda item: item[:3], reverse=True)
        for place, (is_echo, _, _, entry) in enumerate(doubtful):
            if (is_echo or place < _MOST_ASKED) and self._concerns(fact, around(entry.text, wanted)):
                others = {t.mention.fact for t in tellings_in(entry) if terms_of(t.text) & wanted}
                self._take(entry, others, True, is_guess or not is_echo or bool(others and is_message(entry)))

    def _concerns(self, fact: Known, text: str) -> bool:
        return self._reader.concerns(fact.shown.text, text) >= SURE

    def _terms(self, entry: Entry) -> frozenset[str]:
        if entry.id not in self._found:
            questions = (mention.said.question for mention in entry.mentions or ())
            self._found[entry.id] = terms_of("\n".join((entry.text, *questions)))
        return self._found[entry.id]

    @once
    def _found(self) -> dict[str, frozenset[str]]:
        return {}

    @once
    def _chat(self) -> list[Entry]:
        scratch = (entry for entry in self._scratch if entry.voice or entry.origin == "chat")
        return list(filter(self._may_take, (*self._profile.chat.values(), *scratch)))

    @once
    def _exchange_of(self) -> dict[str, Exchange]:
        spoken = exchanges(
            entry for entry in (*self._profile.chat.values(), *self._scratch) if entry.source is None
        )
        return {entry.id: each for each in spoken for entry in (*each.messages, *each.replies)}

    @once
    def _learned(self) -> dict[str | None, list[Entry]]:
        learned = defaultdict(list)
        for entry in self._chat:
            learned[entry.source].append(entry)
        return learned


def _facts_in(entry: Entry) -> set[str]:
    return {telling.mention.fact for telling in tellings_in(entry)}
