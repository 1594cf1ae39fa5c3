"""The memories that a search finds, in the order in which they deserve room.

They are scored, gated, reranked, cut where the rest is junk, thinned of repeats, and given their companions.
All of that is done a batch at a time, so that little is worked out for those that are never taken.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tiered_memory.entry import FOREVER, Span, Vectors, to_micros
from tiered_memory.models.reranker import Reranker
from tiered_memory.recall import ranking
from tiered_memory.recall.companions import Companions
from tiered_memory.recall.features import Source, Survey
from tiered_memory.recall.index import NONE
from tiered_memory.recall.match import Identity, Match, cover, holds
from tiered_memory.recall.query import LIKELY, Question
from tiered_memory.recall.ranking import Points, Scored
from tiered_memory.recall.repeats import Lookalikes, Repeats, lookalikes
from tiered_memory.recall.weights import Weights
from tiered_memory.text.dates import Calendar

TOKENS_A_HIT = 30

_LEAST_DEPTH = 128  # passages in a shortlist
_LARGEST_BATCH = 256
_LOOKAHEAD = 8  # candidates beyond those needed, among which a newer repeat may be waiting
_LINE_TOKENS, _BYTES_A_TOKEN = 8, 4.5  # for a rough cost, before any tokens are counted
_OWN_SHARE = 3  # the user's own memories have first claim on one part of the room in this many
_NEAR = 200  # characters between two parts of a memory that are shown as one
_ROUNDING = 1e-5


@dataclass(frozen=True, slots=True)
class Search:
    """What to look for. The scopes to look in are its sources."""

    question: Question | None  # None when the message is blank
    calendar: Calendar
    weights: Weights
    threshold: float | None = None
    as_of: int | None = None
    session: str | None = None
    reranker: Reranker | None = None
    redacts: bool = True

    @property
    def floor(self) -> float:
        """The least similarity of a hit. A threshold of 0 or below sets none."""
        return self.threshold if self.threshold is not None and self.threshold > 0 else -math.inf


class Selection:
    def __init__(
        self, sources: Sequence[Source], search: Search, budget: int, hits: int | None = None
    ) -> None:
        """With no number of `hits`, they are to be packed, and a cheap line goes before a dear one."""
        self._search, self._budget, self._hits, self._packed = search, max(budget, 1), hits, hits is None
        self._sources = [source for source in sources if source.allowed.any()]
        at = FOREVER if search.as_of is None else search.as_of
        question, likely = search.question, search.weights.worth["newer"]
        self._survey = Survey(self._sources, question, search.weights) if question and self._sources else None
        self.companions = {
            s.shared: Companions(s, question, search.calendar, at, self._survey, likely, search.redacts)
            for s in sources
        }
        self._repeats = Repeats(
            search.weights.repeats, lambda match: self.companions[match.shared].answers(match)
        )
        self._depth = max(_LEAST_DEPTH, 3 * budget // TOKENS_A_HIT)
        self._scored: list[Scored] = []
        self._kept: set[tuple[int, int]] = set()  # by the number of its scope, and its own
        if self._survey:
            self._score()

    def pinned(self, source: Source) -> list[Match]:
        """They pass no gate. Each is shown from its best passage, and one off the shortlist scores least."""
        index, companions, found = source.index, self.companions[source.shared], []
        scored = next((s for s in self._scored if s.shortlist.source is source), None)
        for row in index.pinned:
            if source.allowed[row]:
                entry = index.entry_at(row)
                match = companions.of(entry, entry.spans[0], self._least_score(), {"importance": 1})
                if scored:
                    rows = scored.shortlist.rows
                    if len(own := ((row <= rows) & (rows < row + len(entry.spans))).nonzero()[0]):
                        match = self._match(scored, own.item(scored.points[own].argmax()))
                found += [each for each in companions.completed(match) if each is match]
        return found

    def ranked(self) -> Iterator[Match]:
        """A memory may come again with a wider span, which then holds the earlier one."""
        spans: dict[Identity, Span] = {}
        for found in self._listed() or self._repeats.thinned(self._candidates()):
            if found.entry.pinned:
                continue
            if (before := spans.get(found.identity)) is not None:
                if (
                    holds(before, found.span)
                    or max(before[0], found.span[0]) - min(before[1], found.span[1]) > _NEAR
                ):
                    continue
                found = replace(found, span=cover(before, found.span))
            companions = self.companions[found.shared]
            for match in companions.completed(found):
                is_first, spans[match.identity] = not spans, match.span
                yield match
                if is_first and self._packed and (reply := companions.reply(match)):
                    yield from companions.completed(reply)

    def by_points(self) -> Iterator[tuple[int, Match]]:
        """Each shortlisted memory once, whatever it is worth, with the number of its scope."""
        seen: set[Identity] = set()
        everything = (
            (-p, s, -c) for s, scored in enumerate(self._scored) for c, p in enumerate(scored.points.tolist())
        )
        for _, scope, candidate in sorted(everything):
            if (match := self._match(self._scored[scope], -candidate)).identity not in seen:
                seen.add(match.identity)
                yield scope, match

    def misses(self, shown: Sequence[Match], count: int) -> list[tuple[Match, str]]:
        """The best memories that are not among those shown, and what kept each out."""
        keys = {(match.shared, match.entry.key) for match in shown}
        missed = ((scope, m) for scope, m in self.by_points() if (m.shared, m.entry.key) not in keys)
        return [(match, self._reason(scope, match)) for scope, match in islice(missed, count)]

    def _least_score(self) -> float:
        if not self._scored:
            return 0.5
        return ranking.as_score(min(s.points.min().item() for s in self._scored) - 1, self._search.weights)

    def _reason(self, scope: int, match: Match) -> str:
        scored = self._scored[scope]
        if self.companions[match.shared].is_outdated(match):
            return "It was replaced by a newer value, or replies to one that was."
        if not self._passes(scored):
            return "Nothing in its scope bears on the message more than chance would."
        if self._repeats.is_dropped(match):
            return "It repeats another memory."
        index, rows = scored.shortlist.source.index, scored.shortlist.rows
        if any(s == scope and index.entry_at(rows[c]) is match.entry for s, c in self._kept):
            return "There was no room left for it."
        return "It is too unlikely to help, for the tokens that it would take."

    def _score(self) -> None:
        search = self._search
        assert search.question is not None and self._survey is not None
        now, floor = to_micros(search.calendar.clock), search.floor - _ROUNDING if search.floor > 0 else None
        self._scored = [
            ranking.score(shortlist, self._survey.weights, search.question, now, search.weights)
            for shortlist in self._survey.shortlists(self._depth, floor)
            if len(shortlist.rows)
        ]
        if not self._packed:
            for scored in self._scored:
                ranking.favour_verbatim(scored, search.question)
        if search.reranker and (passed := list(filter(self._passes, self._scored))):
            ranking.rerank(passed, search.reranker, search.question)

    def _passes(self, scored: Scored) -> bool:
        if self._is_ungated(scored) or scored.is_open:
            return True
        # A word that a shared scope uses a lot counts for little, which must not shut out the user's own.
        is_eased = scored.shortlist.source.shared is None and any(other.is_open for other in self._scored)
        return is_eased and bool(scored.gate.max() > -self._search.weights.worth["wide_open"])

    def _is_ungated(self, scored: Scored) -> bool:
        return self._search.threshold is not None or (
            self._about_user and scored.shortlist.source.shared is None
        )

    @property
    def _about_user(self) -> bool:
        question = self._search.question
        return question is not None and question.request.about_user >= LIKELY

    def _listed(self) -> list[Match]:
        """For "What do you know about me?", the facts that hold now: the surest and newest first."""
        own = next((source for source in self._sources if source.shared is None), None)
        if not (own and self._about_user and self._search.threshold is None and self._search.as_of is None):
            return []
        companions, listing = (
            self.companions[None],
            own.profile.listing(to_micros(self._search.calendar.clock)),
        )
        facts = [fact for fact, _ in reversed(listing) if companions.is_allowed(fact)]
        facts.sort(key=lambda fact: -round(fact.confidence * (0.5 + fact.entry.importance), 1))
        return [
            companions.of_fact(fact, 0.5 + 0.25 / (1 + place), {"fact": 1})
            for place, fact in enumerate(facts[: self._depth])
        ]

    def _candidates(self) -> Iterator[tuple[Match, Lookalikes]]:
        """If all of a shortlist deserved room and the caller still wants more, it is made longer."""
        size = min(self._budget // TOKENS_A_HIT + _LOOKAHEAD, _LARGEST_BATCH)
        earlier: list[Match] = []
        vectors: list[Vectors] = []
        done: set[tuple[Identity, Span]] = set()
        while order := self._order():
            assert self._search.question is not None
            for start in range(0, len(order), size):
                batch = []
                for scope, candidate in order[start : start + size]:
                    match = self._match(self._scored[scope], candidate)
                    if (match.identity, match.span) not in done and match.similarity >= self._search.floor:
                        done.add((match.identity, match.span))
                        batch.append(match)
                        vectors.append(_vector(self._scored[scope], candidate, match))
                if batch:
                    earlier = earlier[-_LARGEST_BATCH:] + batch
                    del vectors[: -len(earlier)]
                    baseline = self._search.question.calibration.baseline
                    alike = lookalikes(earlier, np.array(vectors), baseline, self._search.weights.repeats)
                    yield from ((match, alike.get(match, {})) for match in batch)
            if not any(
                not scored.shortlist.complete and sum(s == scope for s, _ in order) >= self._depth
                for scope, scored in enumerate(self._scored)
            ):
                return
            self._depth *= 4
            self._score()

    def _order(self) -> list[tuple[int, int]]:
        """Those that deserve room. A shared scope's compete with all, and the user's among themselves."""
        passed = {scope: scored for scope, scored in enumerate(self._scored) if self._passes(scored)}
        if not passed or (question := self._search.question) is None:
            return []
        weights, total = self._search.weights, ranking.log_total(list(passed.values()))
        queue: list[tuple[float, float, int, int]] = []
        for scope, scored in passed.items():
            is_own, tokens = scored.shortlist.source.shared is None, _rough_tokens(scored)
            odds = own_odds = ranking.worth(scored, total, question, weights)
            if is_own and len(passed) > 1:
                own_odds = ranking.worth(scored, ranking.log_total([scored]), question, weights)
            if self._search.reranker:  # its favourites take most of the odds, which must not cut the rest
                rivals = list(map(ranking.before_reranking, [scored] if is_own else passed.values()))
                before = ranking.worth(
                    ranking.before_reranking(scored), ranking.log_total(rivals), question, weights
                )
                own_odds = np.maximum(own_odds, before)
            kept = ranking.worth_its_room(scored, own_odds, tokens / self._budget, question, weights)
            kept |= self._is_ungated(scored)
            if not self._packed:  # with few hits to give, better ones need not shut out a clear match
                kept |= scored.gate >= weights.worth["wide_open"]
            best = np.where(scored.bears | kept, scored.points, -np.inf).argmax()
            kept[best] |= is_own or len(passed) == 1
            merit = scored.points
            if self._packed:
                merit = -np.logaddexp(0, -odds) - weights.worth["thrift"] * np.log(tokens)
                merit[best] = merit.max() + _ROUNDING
            # Of equals, the later comes first.
            chosen = kept.nonzero()[0]
            chosen = chosen[np.lexsort((-scored.shortlist.rows[chosen], -merit[chosen]))]
            reserved = np.zeros(len(chosen), np.bool_)
            if is_own and len(passed) > 1:
                costs = tokens[chosen] if self._packed else np.ones(len(chosen))
                reserved = costs.cumsum() - costs / 2 <= (self._hits or self._budget) / _OWN_SHARE
            queue += zip(
                (~reserved).tolist(),
                (-merit[chosen]).tolist(),
                [scope] * len(chosen),
                chosen.tolist(),
                strict=True,
            )
        if len(passed) > 1:
            queue.sort(key=lambda item: item[:2])
        order = [(scope, candidate) for _, _, scope, candidate in queue]
        self._kept = set(order)
        return order

    def _match(self, scored: Scored, candidate: int) -> Match:
        shortlist, search = scored.shortlist, self._search
        assert search.question is not None
        index, row = shortlist.source.index, shortlist.rows.item(candidate)
        entry, before = index.entry_at(row), index.links.previous.item(row)
        fact = shortlist.facts[candidate - shortlist.passages] if candidate >= shortlist.passages else None
        is_fact = fact is not None and fact.noticed
        return Match(
            entry,
            fact.span if fact and is_fact else entry.spans[index.columns.passage.item(row)],
            ranking.as_score(scored.points.item(candidate), search.weights),
            min(float(shortlist.vectors[candidate].dot(search.question.vector)), 1.0),
            scored.parts[:, candidate],
            search.calendar.day(entry),
            shortlist.source.shared,
            None if before == NONE else index.entry_at(before).key,
            is_fact=is_fact,
            redacts=search.redacts,
        )


def _rough_tokens(scored: Scored) -> Points:
    shortlist = scored.shortlist
    sizes = shortlist.source.index.columns.size[shortlist.rows]
    for candidate, fact in enumerate(shortlist.facts, shortlist.passages):
        if fact.noticed:
            sizes[candidate] = fact.span[1] - fact.span[0]
    return _LINE_TOKENS + sizes / _BYTES_A_TOKEN


def _vector(scored: Scored, candidate: int, match: Match) -> Vectors:
    """That of the words which would be shown."""
    vectors, statements = match.entry.statement_vectors, match.entry.statements or ()
    if match.is_fact and vectors is not None:
        vector: Vectors = vectors[[statement[:2] for statement in statements].index(match.span)]
        return vector
    return scored.shortlist.vectors[candidate]  # type: ignore[no-any-return]
