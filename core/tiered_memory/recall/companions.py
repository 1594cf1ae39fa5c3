"""What a memory may not be shown without, and what may no longer be shown at all.

An old value comes with the newer one, and a reply with its question. A reply that repeats a value which has
ended, or answers a message that told one, is left out.
"""

from collections.abc import Sequence

from tiered_memory.entry import Entry, Span
from tiered_memory.profile.known import Telling, tellings_in
from tiered_memory.profile.profile import Profile
from tiered_memory.reading.reader import SURE
from tiered_memory.recall.features import Source
from tiered_memory.recall.index import NONE, Mask, asks
from tiered_memory.recall.match import Match, holds, whole
from tiered_memory.recall.query import Search
from tiered_memory.text.passages import sentences

_BRIEF = 40  # characters. A person's answer that is this short means little without its question.
_BRIEF_REPLY = 120  # and an assistant's reply that is this short comes along with the best hit
_QUESTION = 240  # characters of a question that are shown for its reply's sake
_JUST_BELOW = 0.999  # of the score of the match that brought it


class Companions:
    """For the matches of one scope, at one time. `profiles` are those of all the scopes in the search."""

    def __init__(self, source: Source, shown: Mask, profiles: Sequence[Profile], search: Search) -> None:
        self._source, self._shown, self._profiles, self._index = source, shown, profiles, source.index
        self._question, self._calendar, self._at = search.question, search.calendar, search.at
        self._redacts = search.settings.redact_secrets

    def completed(self, match: Match) -> Match | None:
        """The match with what it needs, unless it may not be shown."""
        if self.is_outdated(match):
            return None
        entry, needs = match.entry, self._newer(match)
        if not match.is_fact and (asker := self._asker(entry)):
            question = self._brought(asker, _question_in(asker), match)
            if self.is_shown(asker, question.span) and not self._echoes(asker, question.excerpt):
                needs += question, *self._newer(question)
            elif self._source.allowed[self._index.first_row(asker)]:
                return None  # and otherwise a filter hides the question, or the prompt has it
        match.needs = tuple(needs)
        # Growing must not uncover what is kept back, or a value without what may have replaced it.
        match.may_grow = not match.is_fact and (len(entry.spans) == 1 or self._is_all_shown(match))
        return match

    def is_outdated(self, match: Match) -> bool:
        """Whether it repeats a value that no longer holds, or replies to one or to what is withheld."""
        if match.is_fact:
            return False
        asker = self._asker(match.entry)
        if asker and (asker.withheld or any(stale.since <= self._at for stale in asker.stale)):
            return True
        return self._echoes(match.entry, match.excerpt)

    def is_shown(self, entry: Entry, span: Span) -> bool:
        return bool(self._shown[self._index.row_of(entry.key, span)])

    def reply(self, match: Match) -> Match | None:
        """The answer that a message got: a brief one to a question, or any if the user asks what was said."""
        index, entry = self._index, match.entry
        row = index.columns.next.item(index.first_row(entry))
        if entry.voice == "assistant" or row == NONE or not self._shown[row]:
            return None
        reply = index.entry_at(row)
        is_brief = asks(entry) and not match.is_fact and len(reply.text) <= _BRIEF_REPLY
        is_asked_for = self._question is not None and self._question.needs.past_reply >= SURE
        is_wanted = reply.voice == "assistant" and (is_brief or is_asked_for)
        return self.completed(self._brought(reply, reply.spans[0], match)) if is_wanted else None

    def answers(self, match: Match) -> str | None:
        """The question that it is a brief answer to. The same answer to another question is no repeat."""
        if match.is_fact:
            return match.facts[0].said.question or None
        before = self._before(match.entry) if len(match.entry.text) <= _BRIEF_REPLY else None
        return before.text if before and asks(before) else None

    def of_fact(self, telling: Telling, score: float, why: dict[str, float]) -> Match:
        entry, noticed = self._index.entry(telling.entry.key), telling.mention.noticed
        match = self.of(entry, telling.span if noticed else entry.spans[0], score, why)
        match.facts = (telling,) if noticed else ()
        return match

    def of(self, entry: Entry, span: Span, score: float, why: dict[str, float]) -> Match:
        """A match that no ranking found."""
        row, similarity = self._index.row_of(entry.key, span), 0.0
        if self._question:
            similarity = min(float(self._index.matrix[row].dot(self._question.vector)), 1.0)
        before = self._before(entry)
        day, follows, shared = self._calendar.day(entry), before.key if before else None, self._source.shared
        return Match(entry, span, score, similarity, why, day, shared, follows, redacts=self._redacts)

    def _is_all_shown(self, match: Match) -> bool:
        entry = match.entry
        doubted = (self._newer_than(told) for told in tellings_in(entry) if not holds(match.span, told.span))
        is_shown = self._shown[self._index.rows_of(entry.key)].all()
        return bool(is_shown) and not self._echoes(entry, entry.text) and not any(doubted)

    def _echoes(self, entry: Entry, text: str) -> bool:
        return any(p.is_outdated(entry, text, self._at) for p in self._profiles)

    def _newer(self, match: Match) -> list[Match]:
        newer = {later.fact: later for telling in match.told for later in self._newer_than(telling)}
        return [self.of_fact(later, match.score * _JUST_BELOW, {"newer": 1}) for later in newer.values()]

    def _newer_than(self, telling: Telling) -> list[Telling]:
        newer = self._source.profile.newer(telling.fact, self._at)
        return [t for t in newer if self._source.current[self._index.row_of(t.entry.key, t.span)]]

    def _before(self, entry: Entry) -> Entry | None:
        row = self._index.columns.previous.item(self._index.first_row(entry))
        return None if row == NONE else self._index.entry_at(row)

    def _asker(self, entry: Entry) -> Entry | None:
        """The turn that it answers, if it is a reply or a brief answer."""
        before = self._before(entry)
        if before is None or before.speaker == entry.speaker:
            return None
        return before if entry.voice == "assistant" or (len(entry.text) <= _BRIEF and asks(before)) else None

    def _brought(self, entry: Entry, span: Span, by: Match) -> Match:
        return self.of(entry, span, by.score * _JUST_BELOW, {"neighbours": 1})


def _question_in(entry: Entry) -> Span:
    """Its last sentences, or its first if a long paste follows the request."""
    if len(entry.text) <= _QUESTION:
        return whole(entry)
    if asks(entry):
        parts = sentences(entry.text, entry.spans[-1])
        end = parts[-1][1]
        return next((start for start, _ in parts if end - start <= _QUESTION), parts[-1][0]), end
    parts = sentences(entry.text, entry.spans[0])
    start = parts[0][0]
    return start, next((end for _, end in reversed(parts) if end - start <= _QUESTION), parts[0][1])
