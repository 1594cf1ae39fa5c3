"""One scope's facts, each with its mentions, its history and its state."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from tiered_memory.entry import FOREVER, Entry, Mention, Span, Statement, Versions
from tiered_memory.profile.echoes import Value, values_of
from tiered_memory.profile.known import Known, Telling, is_message, is_note, tellings_in
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.text.terms import terms_of
from tiered_memory.threads import once

_PAST_VERSIONS = 3  # of a note, whose values a reply may still repeat


class OldValue(NamedTuple):
    value: Value
    owner: str  # the memory that held it
    ended_at: int
    echoed: Span = -FOREVER, FOREVER  # the time within which words like it repeat it
    was_wrong: bool = False  # it was corrected, rather than overtaken


class Profile:
    """It follows from what is stored, with no model. It never changes once it is handed on."""

    def __init__(self) -> None:
        self.facts: dict[str, Known] = {}
        self.chat: dict[str, Entry] = {}  # what people, models and tools said, and what came of it
        self.unread_messages: dict[str, None] = {}
        self.unread_notes: dict[str, None] = {}
        self._rules: dict[str, None] = {}  # the ids of the instructions and the session rules that are sure
        self._doubted: dict[str, tuple[Telling, ...]] = {}  # by a fact, those that may replace it
        self._ended: dict[str, tuple[Telling, ...]] = {}  # by a fact, those that it did replace
        self._named: dict[str, tuple[Telling, ...]] = {}  # by a word of a name or a role
        self._old: dict[str, tuple[OldValue, ...]] = {}  # by a word that an echo must or may have

    def changed(self, changes: Iterable[tuple[Versions, Versions]]) -> "Profile":
        """A copy, which its maker may `put` to. Each change is a memory as it was, and as it is."""
        profile = Profile()
        vars(profile).update((name, dict(getattr(self, name))) for name in vars(profile).copy())
        for before, after in changes:
            profile.put(before, after)
        return profile

    def put(self, before: Versions, after: Versions) -> None:
        if before:
            self._remove(before)
        if after:
            self._add(after)

    @once
    def listed(self) -> list[Known]:
        """The facts and instructions that are sure, ended or not, oldest first."""
        sure = (fact for fact in self.facts.values() if fact.is_sure and not fact.shown.entry.withheld)
        known = (f for f in sure if f.kind == "instruction" or (f.kind == "fact" and not _is_how_to(f)))
        return sorted(known, key=lambda fact: fact.shown.order)

    def instructions(self, session: str | None, at: int = FOREVER) -> list[Telling]:
        """Those in force in a session: the pinned first, and then the newest."""
        found = []
        for rule in map(self.facts.__getitem__, self._rules):
            holding = rule.holding if at == FOREVER else [each for each in rule.tellings if each.holds(at)]
            if holding and rule.kind == "session_rule":
                holding = [t for t in holding if t.entry.session == (session or "") and not t.entry.archived]
            if holding:
                found.append((rule.is_pinned, rule.shown if rule.shown in holding else holding[-1]))
        return [telling for _, telling in sorted(found, key=lambda p: (p[0], p[1].order), reverse=True)]

    def replaced(self, fact: Known) -> Telling | None:
        """The value that it took the place of."""
        older = (telling for telling in self._ended.get(fact.id, ()) if not telling.entry.withheld)
        return max(older, key=lambda telling: telling.order, default=None)

    def newer(self, id: str, at: int = FOREVER) -> list[Telling]:
        """What may have replaced a fact by then, and the last in the line of those that may have since."""
        found: dict[str, Telling] = {}
        for doubter in self._doubters(id, at, 2) if id in self._doubted else ():
            line = self._line_from(doubter, at)
            found |= {telling.fact: telling for telling in (line[:1] + line[-1:])}
        found.pop(id, None)
        return list(found.values())

    def aliases(self, terms: Set[str]) -> set[str]:
        """Other words for the people, pets and projects among these: "Eva" for "sister", and back."""
        return {term for pair in self._names(terms) for term in terms_of(" ".join(pair))} - terms

    def rewordings(self, topic: str) -> list[str]:
        """The topic, and the same with a name for its role, or with a role that only that name has."""
        found, plain = [], topic.lower()
        for role, name in self._names(terms_of(topic)):
            is_sole = len({other for _, other in self._names(terms_of(role))}) == 1
            found += [plain.replace(role.lower(), name), *[plain.replace(name.lower(), role)] * is_sole]
        return [topic, *dict.fromkeys(each for each in found if each != plain)]

    def _names(self, terms: Set[str]) -> list[tuple[str, str]]:
        told = (t for term in self._named.keys() & terms for t in self._named[term] if t.holds())
        pairs = {(telling.said.role, telling.said.name) for telling in told}
        return sorted(pair for pair in pairs if terms_of(pair[0]) <= terms or terms_of(pair[1]) & terms)

    def is_outdated(self, entry: Entry, text: str, at: int) -> bool:
        """Whether words from a chat repeat a value that had ended by then.

        The user may still speak of a town that they have left, but not of one that they never lived in.
        """
        if not self._old or not entry.voice or is_note(entry):
            return False
        found = terms_of(text)
        return any(
            old.ended_at <= at
            and old.echoed[0] <= entry.at <= old.echoed[1]
            and (old.was_wrong or entry.voice != "user")
            and old.value.is_in(found)
            for term in self._old.keys() & found
            for old in self._old[term]
        )

    def _doubters(self, id: str, at: int, most: int) -> list[Telling]:
        """The latest, each of another fact."""
        found: dict[str, Telling] = {}
        for told in reversed(self._doubted.get(id, ())):
            if len(found) < most and told.at <= at and not told.entry.withheld:
                found.setdefault(told.fact, told)
        return list(found.values())

    def _line_from(self, telling: Telling, at: int) -> list[Telling]:
        """The values that hold, from this one on. Each step is to a later one, so the line ends."""
        line: list[Telling] = []
        while telling.at <= at:
            if telling.holds(at):
                line.append(telling)
            successor = self.facts.get(telling.ended.by or "") if telling.ended else None
            later = [successor.shown] if successor else self._doubters(telling.fact, at, 1)
            if not later or later[0].order <= telling.order:
                break
            telling = later[0]
        return line

    def _add(self, versions: Versions) -> None:
        entry = versions[-1]
        if entry.voice or entry.origin == "chat":
            self.chat[entry.id] = entry
        if entry.mentions is None and (is_message(entry) or is_note(entry)):
            (self.unread_messages if is_message(entry) else self.unread_notes)[entry.id] = None
        for telling in tellings_in(entry):
            others = self.facts[telling.fact].tellings if telling.fact in self.facts else ()
            self._set(telling.fact, _in_order(others, telling))
            for table, key in self._filing(telling):
                table[key] = _in_order(table.get(key, ()), telling)
        for old in _old_values(versions):
            for term in _anchors(old.value):
                self._old[term] = (*self._old.get(term, ()), old)

    def _remove(self, versions: Versions) -> None:
        entry = versions[-1]
        for listing in self.chat, self.unread_messages, self.unread_notes:
            listing.pop(entry.id, None)
        for telling in tellings_in(entry):
            if fact := self.facts.get(telling.fact):
                self._set(fact.id, tuple(each for each in fact.tellings if each.entry.id != entry.id))
            for table, key in self._filing(telling):
                if left := tuple(each for each in table.pop(key, ()) if each.entry.id != entry.id):
                    table[key] = left
        for term in {term for old in _old_values(versions) for term in _anchors(old.value)}:
            if kept := tuple(old for old in self._old.pop(term, ()) if old.owner != entry.id):
                self._old[term] = kept

    def _set(self, id: str, tellings: tuple[Telling, ...]) -> None:
        self._rules.pop(id, None)
        self.facts.pop(id, None)
        if tellings:
            self.facts[id] = Known(id, tellings)
            if tellings[-1].said.kind in ("instruction", "session_rule") and self.facts[id].is_sure:
                self._rules[id] = None

    def _filing(self, telling: Telling) -> list[tuple[dict[str, tuple[Telling, ...]], str]]:
        said, places = telling.said, [(self._doubted, id) for id in telling.mention.doubts]
        if (ended := telling.ended) and ended.by:
            places.append((self._ended, ended.by))
        if said.role and said.name:
            places += [(self._named, term) for term in terms_of(f"{said.role} {said.name}")]
        return places


def is_heeded(telling: Telling, settings: Settings) -> bool:
    """What was noticed under other settings stays stored, and is passed over."""
    is_wanted = settings.notice_facts and (settings.notice_instructions or telling.said.kind == "fact")
    return is_wanted or not telling.mention.noticed


def _is_how_to(fact: Known) -> bool:
    return fact.shown.entry.tier is Tier.PROCEDURAL and not (fact.shown.mention.noticed or fact.is_pinned)


def _in_order(tellings: tuple[Telling, ...], new: Telling) -> tuple[Telling, ...]:
    if not tellings or tellings[-1].order <= new.order:
        return (*tellings, new)
    return tuple(sorted((*tellings, new), key=lambda telling: telling.order))


def _anchors(value: Value) -> list[str]:
    """As few of its words as will do for an echo to hold one of them."""
    return sorted(value.terms, key=lambda term: (-len(term), term))[: len(value.terms) - value.least + 1]


def _old_values(versions: Versions) -> list[OldValue]:
    entry, found = versions[-1], []
    for telling in tellings_in(entry) if entry.stale else ():
        if (ended := telling.ended) and telling.said.kind == "fact":
            values, was_wrong = values_of(telling, frozenset(ended.kept)), telling.is_corrected
            echoed = (-FOREVER, FOREVER) if was_wrong else (telling.at, ended.since)
            found += [OldValue(each, entry.id, ended.since, echoed, was_wrong) for each in values]
    for past in versions[-1 - _PAST_VERSIONS : -1]:
        if len(past.spans) == 1:
            whole = Telling(past, Mention(Statement(0, len(past.text)), past.id))
            told = next(tellings_in(past), whole) if is_note(past) else whole
            values = values_of(told, terms_of(entry.text))
            found += [OldValue(each, entry.id, entry.valid_from) for each in values]
    return found
