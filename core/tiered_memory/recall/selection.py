"""The memories that a search finds, in the order in which they deserve room.

They are scored, gated, reranked, cut where the rest is junk, thinned of repeats, and given their companions.
All of that is done a batch at a time, so that little is worked out for those that are never taken.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import islice, repeat

import numpy as np

from tiered_memory.entry import Span, Vectors, to_micros
from tiered_memory.profile.known import tellings_in
from tiered_memory.reading.reader import SURE
from tiered_memory.recall import ranking
from tiered_memory.recall.companions import Companions
from tiered_memory.recall.features import Source, Survey
from tiered_memory.recall.index import NONE
from tiered_memory.recall.match import Identity, Match, cover, holds
from tiered_memory.recall.query import Search
from tiered_memory.recall.ranking import Points, Scored
from tiered_memory.recall.repeats import Lookalikes, Repeats, lookalikes

TOKENS_A_HIT = 30

_LEAST_DEPTH = 128  # passages in a shortlist
_LARGEST_BATCH = 256
_LOOKAHEAD = 8  # candidates beyond those needed, among which a newer repeat may be waiting
_LINE_TOKENS, _BYTES_A_TOKEN = 8, 4.5  # for a rough cost, before any tokens are counted
_OWN_SHARE = 3  # the user's own memories have first claim on one part of the room in this many
_NEAR = 200  # characters between two parts of a memory that are shown as one
_ROUNDING = 1e-5


class Selection:
    def __init__(
        self, sources: Sequence[Source], search: Search, budget: int, hits: int | None = None
    ) -> None:
        """With no number of `hits`, they are to be packed, and a cheap line goes before a dear one."""
        self._search, self._budget, self._hits, self._packed = search, max(budget, 1), hits, hits is None
        self._sources = [source for source in sources if source.allowed.any()]
        question = search.question
        self._about_user = question is not None and question.needs.about_user >= SURE
        self._now, self._survey = min(search.at, to_micros(search.calendar.clock)), None
        if question and self._sources:
            is_gated = search.threshold is None
            self._survey = Survey(self._sources, question, search.weights, self._now, gated=is_gated)
        self._shown = {s.shared: self._survey.shown(s) if self._survey else s.current for s in sources}
        profiles = [source.profile for source in sources]
        self.companions = {s.shared: Companions(s, self._shown[s.shared], profiles, search) for s in sources}
        self._repeats = Repeats(lambda match: self.companions[match.shared].answers(match))
        self._depth = max(_LEAST_DEPTH, 3 * budget // TOKENS_A_HIT)
        self._scored: list[Scored] = []
        self._kept: set[tuple[int, int]] = set()  # by the number of its scope, and its own
        if self._survey:
            self._score()

    def pinned(self, source: Source) -> list[Match]:
        """They pass no gate. Each is shown from its best passage, and one off the shortlist scores least."""
        index, companions, found = source.index, self.companions[source.shared], []
        scored = next((s for s in self._scored if s.shortlist.source is source), None)
        columns = index.columns
        for row in (columns.pinned & columns.live & (columns.part == 0)).nonzero()[0].tolist():
            entry = index.entry_at(row)
            if source.current[row]:
                match = companions.of(entry, entry.spans[0], self._least_score(), {"importance": 1})
                if scored:
                    rows = scored.shortlist.rows
                    if len(own := ((row <= rows) & (rows < row + len(entry.spans))).nonzero()[0]):
                        match = self._match(scored, own.item(scored.points[own].argmax()))
                found.append(match)
            elif source.allowed[row]:  # some of its words have ended, so only its other facts are shown
                holding = (t for t in tellings_in(entry) if t.holds(self._now) and t.mention.noticed)
                found += [companions.of_fact(t, self._least_score(), {"importance": 1}) for t in holding]
        return list(filter(None, map(companions.completed, found)))

    def ranked(self, shown: Callable[[Match], Match | None] = lambda match: match) -> Iterator[Match]:
        """A memory may come again with a wider span. `shown` gives what the caller has made of one."""
        spans: dict[Identity, Span] = {}
        is_first, told = self._packed, set[tuple[str | None, str]]()
        for found in self._listed() or self._repeats.thinned(self._candidates()):
            facts = _facts_in(found)  # each is shown once
            if found.entry.pinned or (facts and facts <= told and not _says_more(found)):
                continue
            if (before := spans.get(found.identity)) is not None and not found.is_fact:
                gap = max(before[0], found.span[0]) - min(before[1], found.span[1])
                if holds(before, found.span) or gap > _NEAR:
                    continue
                found = replace(found, span=cover(before, found.span))
            companions = self.companions[found.shared]
            if match := companions.completed(found):
                spans |= {} if match.is_fact else {match.identity: match.span}
                yield match
                told |= _facts_in(line) if (line := shown(match)) else set()
                if is_first and (reply := companions.reply(match)):
                    yield reply
                is_first = False

    def by_points(self) -> Iterator[tuple[int, Match]]:
        """Each shortlisted memory once, whatever it is worth, with the number of its scope."""
        seen: set[Identity] = set()
        points = (enumerate(scored.points.tolist()) for scored in self._scored)
        for _, scope, candidate in sorted((-p, s, -c) for s, own in enumerate(points) for c, p in own):
            if (match := self._match(self._scored[scope], -candidate)).identity not in seen:
                seen.add(match.identity)
                yield scope, match

    def misses(self, shown: Sequence[Match], count: int) -> list[tuple[Match, str]]:
        """The best memories that are not among those shown, and what kept each out."""
        keys, ranked = {(match.shared, match.entry.key) for match in shown}, self._scored
        kept = {(ranked[s].shortlist.source.shared, ranked[s].shortlist.rows.item(c)) for s, c in self._kept}
        passed = {scored.shortlist.source.shared for scored in ranked if self._passes(scored)}
        told = {fact for match in shown for fact in _facts_in(match)}
        kept |= {(None, self._sources[0].index.row_of(m.entry.key, m.span)) for m in self._listed()}
        if self._survey:
            self._score(discreet=False)
        missed = (match for _, match in self.by_points() if (match.shared, match.entry.key) not in keys)
        return [(match, self._reason(match, passed, kept, told)) for match in islice(missed, count)]

    def _least_score(self) -> float:
        if not self._scored:
            return 0.5
        return ranking.as_score(min(s.points.min().item() for s in self._scored) - 1, self._search.weights)

    def _reason(
        self, match: Match, passed: Set[str | None], kept: Set[tuple[str | None, int]], told: Set[object]
    ) -> str:
        [source] = (source for source in self._sources if source.shared == match.shared)
        companions, own = self.companions[match.shared], source.index.rows_of(match.entry.key)
        row = source.index.row_of(match.entry.key, match.span)
        if not source.current[row]:
            return "It has ended, or was replaced by a newer value."
        if companions.is_outdated(match):
            return "It repeats or replies to something that has since changed or been forgotten."
        rules = source.profile.instructions(self._search.session) if match.shared is None else ()
        if match.entry.pinned or any(rule.entry.id == match.entry.id for rule in rules):  # they pass no gate
            return "There was no room left for it."
        if match.similarity < self._search.floor:
            return "Its similarity is below the threshold."
        is_private = not self._shown[match.shared][row] or not companions.completed(match)
        if is_private and self._search.question and self._search.question.needs.personal >= SURE:
            return "It touches on a private matter, which the message does not need."
        if match.shared not in passed:
            return "Neither it nor the other memories bear on the message more than chance would."
        if self._repeats.is_dropped(match) or ((facts := _facts_in(match)) and facts <= told):
            return "It repeats another memory."
        if any((match.shared, each) in kept for each in range(own.start, own.stop)):
            return "There was no room left for it."
        if source.index.columns.over_at[row] <= self._now:
            return "It was temporary and is over, and the message does not ask about it."
        return "It is too unlikely to help, for the room that it would take."

    def _score(self, *, discreet: bool = True) -> None:
        search = self._search
        assert search.question is not None and self._survey is not None
        now, floor = to_micros(search.calendar.clock), search.floor - _ROUNDING if search.floor > 0 else None
        shortlists = self._survey.shortlists(self._depth, floor if discreet else None, discreet=discreet)
        models, found = self._survey.weights, (each for each in shortlists if len(each.rows))
        self._scored = [ranking.score(each, models, search.question, now, search.weights) for each in found]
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
        is_own = scored.shortlist.source.shared is None
        return self._search.threshold is not None or (self._about_user and is_own)

    def _listed(self) -> list[Match]:
        """For "What do you know about me?", the facts that hold now: the surest and newest first."""
        own = next((source for source in self._sources if source.shared is None), None)
        if not (own and self._about_user and self._search.threshold is None and self._search.as_of is None):
            return []
        companions = self.companions[None]
        current = (fact.shown for fact in reversed(own.profile.listed) if fact.is_current(self._now))
        facts = [t for t in current if t.said.kind == "fact" and companions.is_shown(t.entry, t.span)]
        facts.sort(key=lambda telling: -round(telling.said.confidence * (0.5 + telling.entry.importance), 1))
        scores = (0.5 + 0.25 / place for place in range(1, self._depth + 1))
        return [companions.of_fact(*pair, {"fact": 1}) for pair in zip(facts, scores, strict=False)]

    def _candidates(self) -> Iterator[tuple[Match, Lookalikes]]:
        """If all of a shortlist deserved room and the caller still wants more, it is made longer."""
        size = min(self._budget // TOKENS_A_HIT + _LOOKAHEAD, _LARGEST_BATCH)
        earlier: list[Match] = []
        vectors: list[Vectors] = []
        done: set[object] = set()
        while order := self._order():
            assert self._search.question is not None
            for start in range(0, len(order), size):
                batch = []
                for scope, candidate in order[start : start + size]:
                    match = self._match(self._scored[scope], candidate)
                    if (match.identity, match.span) not in done and match.similarity >= self._search.floor:
                        done.add((match.identity, match.span))
                        batch.append(match)
                        vectors.append(self._scored[scope].shortlist.vectors[candidate])
                if batch:
                    earlier = earlier[-_LARGEST_BATCH:] + batch
                    del vectors[: -len(earlier)]
                    baseline = self._search.question.calibration.baseline
                    alike = lookalikes(earlier, np.array(vectors), baseline)
                    yield from ((match, alike.get(match, {})) for match in batch)
            cut_short = (scope for scope, scored in enumerate(self._scored) if not scored.shortlist.complete)
            if not any(sum(s == scope for s, _ in order) >= self._depth for scope in cut_short):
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
                plain, plain_total = ranking.before_reranking(scored), ranking.log_total(rivals)
                own_odds = np.maximum(own_odds, ranking.worth(plain, plain_total, question, weights))
            kept = ranking.worth_its_room(scored, own_odds, tokens / self._budget, question, weights)
            kept |= self._is_ungated(scored)
            if not self._packed:  # with few hits to give, better ones need not shut out a clear match
                kept |= scored.gate >= weights.worth["wide_open"]
            best = np.where(scored.bears | kept, scored.points, -np.inf).argmax()
            kept[best] |= is_own or len(passed) == 1
            merit = scored.points
            if self._packed:
                merit = -np.logaddexp(0, -odds) - weights.worth["thrift"] * np.log(tokens)
                merit[scored.shortlist.passages :] += weights.worth["fact_first"]
                merit[scored.vital] = merit.max() + _ROUNDING
                merit[best] = merit.max() + _ROUNDING
            # Of equals, the later comes first.
            chosen = kept.nonzero()[0]
            chosen = chosen[np.lexsort((-scored.shortlist.rows[chosen], -merit[chosen]))]
            reserved = np.zeros(len(chosen), np.bool_)
            if is_own and len(passed) > 1:
                costs = tokens[chosen] if self._packed else np.ones(len(chosen))
                reserved = costs.cumsum() - costs / 2 <= (self._hits or self._budget) / _OWN_SHARE
            queue += zip((~reserved).tolist(), (-merit[chosen]).tolist(), repeat(scope), chosen.tolist())
        if len(passed) > 1:
            queue.sort(key=lambda item: item[:2])
        order = [(scope, candidate) for _, _, scope, candidate in queue]
        self._kept = set(order)
        return order

    def _match(self, scored: Scored, candidate: int) -> Match:
        shortlist, search = scored.shortlist, self._search
        assert search.question is not None
        index, row = shortlist.source.index, shortlist.rows.item(candidate)
        entry, part = index.entry_at(row), index.columns.part.item(row)
        before, noticed = index.columns.previous.item(row - part), part - len(entry.spans)
        facts = ([*tellings_in(entry)][noticed],) if noticed >= 0 else ()
        return Match(
            entry,
            facts[0].span if facts else entry.spans[part],
            ranking.as_score(scored.points.item(candidate), search.weights),
            min(float(shortlist.vectors[candidate].dot(search.question.vector)), 1.0),
            scored.parts[:, candidate],
            search.calendar.day(entry),
            shortlist.source.shared,
            None if before == NONE else index.entry_at(before).key,
            facts=facts,
            redacts=search.settings.redact_secrets,
        )


def _rough_tokens(scored: Scored) -> Points:
    shortlist = scored.shortlist
    return _LINE_TOKENS + shortlist.source.index.columns.size[shortlist.rows] / _BYTES_A_TOKEN


def _says_more(match: Match) -> bool:
    """Whether it is more than its facts, and has some of the message's words."""
    is_bare = any(holds(mention.said[:2], match.span) for mention in match.entry.mentions or ())
    return not (is_bare or match.is_fact) and "words" in match.why


def _facts_in(match: Match) -> set[tuple[str | None, str]]:
    return {(match.shared, telling.fact) for telling in match.told}
