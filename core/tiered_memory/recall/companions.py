"""What a memory may not be shown without, and what may no longer be shown at all.

An old value comes with the newer one, and a reply with its question. A value that was surely replaced gives
way to its successor, and takes its turn and the reply to that with it.
"""

from collections.abc import Iterator

from tiered_memory.entry import Entry, Span
from tiered_memory.facts.profile import Known
from tiered_memory.recall.features import Source, Survey
from tiered_memory.recall.index import NONE, asks
from tiered_memory.recall.match import Match, holds, overlap, whole
from tiered_memory.recall.query import LIKELY, Question
from tiered_memory.text.dates import Calendar
from tiered_memory.text.passages import sentences

_BRIEF = 40  # characters. A person's answer that is this short means little without its question.
_BRIEF_REPLY = 120  # and an assistant's reply that is this short comes along with the best hit
_QUESTION = 240  # characters of a question that are shown for its reply's sake
_MOST_NEWER = 6  # bounds a chain of changes
_JUST_BELOW = 0.999  # of the score of the match that brought it


class Companions:
    """For the matches of one scope, at one time."""

    def __init__(
        self,
        source: Source,
        question: Question | None,
        calendar: Calendar,
        at: int,
        survey: Survey | None,
        likely: float,
        redacts: bool,
    ) -> None:
        """A later fact must come along if its chance of replacing one that is shown is at least `likely`."""
        self._survey, self._likely, self._redacts = survey, likely, redacts
        self._source, self._question, self._calendar, self._at = source, question, calendar, at
        self._index, self._profile = source.index, source.profile

    def completed(self, match: Match) -> Iterator[Match]:
        """The match with what it needs, or what takes its place."""
        entry = match.entry
        if self.is_outdated(match):
            for fact in self._facts(entry, match.span):
                if successor := self._latest(fact):
                    yield from self.completed(self.of_fact(successor, match.score, {"newer": 1}))
            return
        needs: list[Match] = []
        if asker := self._asker(match):
            question = self._brought(asker, _question_in(asker), match, "neighbours")
            needs += question, *self._newer(question)
        needs += self._newer(match)
        match.needs = tuple(needs)
        # Growing must not uncover a value without what replaced it.
        match.may_grow = not (match.is_fact or entry.stale) and not any(
            self._successors(fact) or self._profile.replaced_by(fact, self._at)
            for fact in self._profile.within(entry.id)
            if fact.noticed and not holds(match.span, fact.span)
        )
        yield match

    def is_outdated(self, match: Match) -> bool:
        """Whether it states a value that surely no longer holds, or replies to one or to what is withheld."""
        if self._no_longer_holds(match.entry, match.span):
            return True
        before = self._before(match.entry) if self._is_answer(match.entry) else None
        return before is not None and (before.withheld or self._no_longer_holds(before, whole(before)))

    def reply(self, match: Match) -> Match | None:
        """The answer that a message got: a brief one to a question, or any if the user asks what was said."""
        index, entry = self._index, match.entry
        row = index.links.next.item(index.rows_of(entry.key).start)
        if entry.voice == "assistant" or row == NONE or not self._source.allowed[row]:
            return None
        reply = index.entry_at(row)
        is_brief = asks(entry) and not match.is_fact and len(reply.text) <= _BRIEF_REPLY
        is_wanted = self._question is not None and self._question.request.past_reply >= LIKELY
        if reply.voice == "assistant" and (is_brief or is_wanted):
            return self._brought(reply, reply.spans[0], match, "neighbours")
        return None

    def answers(self, match: Match) -> str | None:
        """The question that it is a brief answer to. The same answer to another question is no repeat."""
        before = self._before(match.entry) if len(match.entry.text) <= _BRIEF_REPLY else None
        return before.text if before and asks(before) and not match.is_fact else None

    def of_fact(self, fact: Known, score: float, why: dict[str, float]) -> Match:
        entry = self._index.entry(fact.entry.key)
        match = self.of(entry, fact.span if fact.noticed else entry.spans[0], score, why)
        match.is_fact = fact.noticed
        return match

    def of(self, entry: Entry, span: Span, score: float, why: dict[str, float]) -> Match:
        """A match that no ranking found."""
        row, similarity = self._index.row_at(entry.key, span[0]), 0.0
        if self._question:
            similarity = min(float(self._index.matrix[row].dot(self._question.vector)), 1.0)
        before = self._before(entry)
        day, follows = self._calendar.day(entry), before.key if before else None
        return Match(
            entry, span, score, similarity, why, day, self._source.shared, follows, redacts=self._redacts
        )

    def is_allowed(self, fact: Known) -> bool:
        return bool(self._source.allowed[self._index.rows_of(fact.entry.key).start])

    def _facts(self, entry: Entry, span: Span) -> list[Known]:
        return [
            f for f in self._profile.within(entry.id) if f.entry.seq == entry.seq and overlap(f.span, span)
        ]

    def _no_longer_holds(self, entry: Entry, span: Span) -> bool:
        return any(stale.since <= self._at and overlap(stale[:2], span) for stale in entry.stale) or any(
            self._profile.replaced_by(fact, self._at) for fact in self._facts(entry, span)
        )

    def _latest(self, fact: Known) -> Known | None:
        """The end of the chain of values that surely replaced this one, if the search may return it."""
        latest = None
        while later := self._profile.replaced_by(latest or fact, self._at):
            latest = later
        return latest if latest and self.is_allowed(latest) else None

    def _newer(self, match: Match) -> list[Match]:
        """The values that may have replaced those in a match, and those that may have replaced them."""
        found: dict[Known, None] = {}
        waiting = self._facts(match.entry, match.span)
        while waiting and len(found) < _MOST_NEWER:
            for later in self._successors(waiting.pop(0)):
                fact = self._latest(later) or later
                if (
                    fact not in found
                    and self.is_allowed(fact)
                    and not self._profile.replaced_by(fact, self._at)
                ):
                    found[fact] = None
                    waiting.append(fact)
        return [self.of_fact(fact, match.score * _JUST_BELOW, {"newer": 1}) for fact in found]

    def _successors(self, fact: Known) -> list[Known]:
        """Guessing at changes costs time and room, which is spent only on how things stand for the user."""
        is_personal = fact.speaker == "user" or (self._question and self._question.request.personal >= LIKELY)
        if is_personal and self._survey and (nearby := self._survey.nearby(self._source)):
            return nearby.successors(fact, self._at, self._likely)
        return self._profile.rivals(fact, self._at)

    def _before(self, entry: Entry) -> Entry | None:
        row = self._index.links.previous.item(self._index.rows_of(entry.key).start)
        return None if row == NONE else self._index.entry_at(row)

    def _is_answer(self, entry: Entry) -> bool:
        before = self._before(entry)
        if before is None or before.speaker == entry.speaker:
            return False
        return entry.voice == "assistant" or (len(entry.text) <= _BRIEF and asks(before))

    def _asker(self, match: Match) -> Entry | None:
        """The turn that a reply answers. If a filter hides it, or the prompt has it, there is none."""
        before = self._before(match.entry) if not match.is_fact and self._is_answer(match.entry) else None
        return before if before and self._source.allowed[self._index.rows_of(before.key).start] else None

    def _brought(self, entry: Entry, span: Span, by: Match, signal: str) -> Match:
        return self.of(entry, span, by.score * _JUST_BELOW, {signal: 1})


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
