"""The two ways to recall: the best k memories, or the best that fit in a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import chain, islice

from tiered_memory.entry import Entry
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.profile.profile import is_heeded
from tiered_memory.recall import prompt
from tiered_memory.recall.features import Source
from tiered_memory.recall.match import Identity, Match, whole
from tiered_memory.recall.packing import Block, Packer, first
from tiered_memory.recall.query import Search
from tiered_memory.recall.selection import TOKENS_A_HIT, Selection

__all__ = ["Block", "Match", "Scopes", "Search", "Source", "best", "fit", "in_order"]

# Each has at most one part of the room in this many, while other hits compete.
_INSTRUCTIONS_SHARE = 3
_WORKING_SHARE = 3
_SHARED_PINS_SHARE = 3

_USUAL_BUDGET = 500  # `recall` leaves out what would not be worth its room in a block of this size
_NEWEST_WORKING = 0.4  # its score
_WORKING_DECAY = 0.95  # each older working memory, relative to the next


@dataclass(frozen=True, slots=True)
class Scopes:
    own: Source
    shared: Sequence[Source] = ()
    scratch: Sequence[Entry] = ()  # the working memories that the search may return, oldest first
    in_prompt: Source | None = None  # the user's own, with the turns that the prompt already holds


def best(scopes: Scopes, search: Search, k: int) -> list[Match]:
    sources = [scopes.own, *scopes.shared]
    selection = Selection(sources, search, max(k * TOKENS_A_HIT, _USUAL_BUDGET), hits=k)
    found: dict[Identity, Match] = {}
    for match in selection.ranked():
        if len(found) >= k and match.identity not in found:
            break
        # A hit carries its own id and speaker, so only a newer value has to come with it.
        match.needs = tuple(need for need in match.needs if need.why.keys() == {"newer"})
        for each in (match, *match.needs):
            held = found.setdefault(each.identity, each)
            found[each.identity] = held if held is each else held.joined(each) or held
    pinned = [m for source in sources for m in selection.pinned(source) if m.similarity >= search.floor]
    lasting = sorted(({match.identity: match for match in pinned} | found).values(), key=lambda m: -m.score)
    recent = [match for match in _working(scopes.scratch, search) if match.similarity >= search.floor]
    del recent[max(k // _WORKING_SHARE, k - len(lasting)) :]
    return sorted(first(lasting, k - len(recent)) + recent, key=lambda m: -m.score)


def fit(
    scopes: Scopes, search: Search, budget: int, k: int | None, count: TokenCounter
) -> tuple[Block, Selection]:
    """The selection can say what was left out, and why."""
    selection = Selection([scopes.own, *scopes.shared], search, budget)
    question, working = search.question, _working(scopes.scratch, search)
    frame = prompt.Frame(search.calendar.today(scopes.own.index.latest_offset), search.notice)
    packer = Packer(budget, count, frame, question.terms if question else ())

    wishes = _instructions(scopes.in_prompt or scopes.own, selection, search)
    told = {match.entry.key for match in packer.instruct(wishes, budget // _INSTRUCTIONS_SHARE)}
    pinned = [match for match in selection.pinned(scopes.own) if match.entry.key not in told]
    pinned += [match for match in working if match.entry.pinned]
    packer.pin(pinned, packer.room, alone=question is None)
    shared = [match for source in scopes.shared for match in selection.pinned(source)]
    packer.pin(shared, packer.room // _SHARED_PINS_SHARE, alone=True)

    recent = (match for match in working if not match.entry.pinned and match.similarity >= search.floor)
    left_over = packer.fill(recent, packer.room // _WORKING_SHARE)
    packer.fill(selection.ranked(packer.shown), packer.room)
    packer.fill(chain(left_over, recent), packer.room)
    return packer.block() if k is None else packer.block().best(k).within(budget), selection


def in_order(sources: Sequence[Source], search: Search, k: int) -> list[Match]:
    """The best `k` by points alone. Every passage is scored, so that the first of more are the same `k`."""
    most = max(len(source.allowed) for source in sources)
    selection = Selection(sources, replace(search, threshold=0), most * TOKENS_A_HIT, hits=k)
    if search.question is None:  # nothing to rank by, so the newest come first
        firsts = ((s, row) for s in sources for row in (s.allowed & (s.index.columns.part == 0)).nonzero()[0])
        entries = ((source.shared, source.index.entry_at(row)) for source, row in firsts)
        newest = nlargest(k, entries, key=lambda pair: (pair[1].at, pair[1].seq))
        return [selection.companions[name].of(e, e.spans[0], 0.5, {"recency": 1}) for name, e in newest]
    return [match for _, match in islice(selection.by_points(), k)]


def _instructions(own: Source, selection: Selection, search: Search) -> Iterator[Match]:
    """The user's, in force: pinned ones first, then the newest. So they are the same from turn to turn."""
    for rule in own.profile.instructions(search.session, search.at):
        if is_heeded(rule, search.settings) and own.allowed[own.index.first_row(rule.entry)]:
            match = selection.companions[None].of_fact(rule, 0.5, {"instruction": 1})
            match.span, match.is_instruction = match.span if match.is_fact else whole(match.entry), True
            yield match


def _working(scratch: Sequence[Entry], search: Search) -> list[Match]:
    """They pass no gate, and the newest comes first."""
    matches: list[Match] = []
    for entry in reversed(scratch):
        passage, similarity = 0, 0.0
        if search.question and entry.vectors is not None:
            cosines = entry.vectors.dot(search.question.vector).tolist()
            passage, similarity = cosines.index(max(cosines)), min(max(cosines), 1.0)
        score, day = _NEWEST_WORKING * _WORKING_DECAY ** len(matches), search.calendar.day(entry)
        match = Match(entry, entry.spans[passage], score, similarity, {"recency": 1}, day, may_grow=True)
        matches.append(replace(match, redacts=search.settings.redact_secrets))
    return matches
