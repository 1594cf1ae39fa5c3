"""Recalling, which counts as a use and never writes to Chroma."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial
from typing import Any

from tiered_memory.engine import Engine, Snapshot
from tiered_memory.engine.snapshot import Use
from tiered_memory.engine.vectorizer import reads_notes
from tiered_memory.entry import FOREVER, Address, Entry, to_datetime
from tiered_memory.filters import Filter
from tiered_memory.recall import query as reading
from tiered_memory.recall import search, weights
from tiered_memory.recall.search import Block, Match, Scopes, Search, Source
from tiered_memory.records import Context, Explanation, Hit, Hits, Miss
from tiered_memory.text.dates import Calendar
from tiered_memory.threads import unforked

_MISSES = 5


@dataclass(frozen=True)
class Query:
    address: Address
    text: str
    filter: Filter = Filter()  # noqa: RUF009
    threshold: float | None = None
    as_of: int | None = None
    lead_up: str = ""
    hidden: Collection[str] = ()  # ids that the prompt already holds
    session: str | None = None  # a conversation does not see other sessions' scratch
    shared: Sequence[str] = ()  # further scopes, which are only read
    timezone: tzinfo | None = None  # None leaves it to the store
    in_chat: bool = False  # the text is a user's message, so the reader is in use in any case
    notice: str = ""  # what the model is told of a request to forget
    going: Collection[str] = ()  # and the ids of what that takes


@unforked
def recall(
    engine: Engine, query: Query, k: int, *, count_use: bool = True, snapshot: Snapshot | None = None
) -> list[Hit]:
    started, snapshot = time.perf_counter(), engine.known(query.address, snapshot, in_chat=query.in_chat)
    matches = search.best(*prepare(engine, snapshot, query), k)
    uses = _count_uses(engine, snapshot, matches, started) if count_use else {}
    return Hits(_hits(matches, query.address.scope, uses), scope_is_empty=snapshot.is_empty and not matches)


@unforked
def context(
    engine: Engine, query: Query, budget: int, k: int | None, snapshot: Snapshot | None = None
) -> Context:
    """A caller that has just read the scope gives its `snapshot`, which saves a request to a server."""
    started, snapshot = time.perf_counter(), engine.known(query.address, snapshot, in_chat=query.in_chat)
    block, _ = search.fit(*prepare(engine, snapshot, query), budget, k, engine.options.count_tokens)
    uses = _count_uses(engine, snapshot, block.matches, started, block.tokens)
    return _context(block, query.address.scope, uses, snapshot.is_empty, budget)


@unforked
def explain(engine: Engine, query: Query, budget: int, k: int | None) -> Explanation:
    snapshot, scope = engine.known(query.address), query.address.scope
    block, selection = search.fit(*prepare(engine, snapshot, query), budget, k, engine.options.count_tokens)
    missed = selection.misses(block.matches, _MISSES)
    misses = [Miss(**_fields(match, scope), reason=reason) for match, reason in missed]
    return Explanation.of(_context(block, scope, {}, snapshot.is_empty, budget), misses)


@unforked
def rank(
    engine: Engine, text: str, snapshots: Sequence[Snapshot], k: int, accept: Callable[[Entry], bool] | None
) -> list[Hit]:
    """The best `k` memories of any scopes, in order, with no gate, no thinning and no use counted."""
    if not snapshots:
        return []
    query, sources = Query(snapshots[0].address, text), []
    for number, snapshot in enumerate(snapshots):
        source = replace(_source(engine, snapshot, query), shared=str(number))
        if accept is not None:
            for row in source.allowed.nonzero()[0].tolist():
                source.allowed[row] = accept(source.index.entry_at(row))
        source.current[:] = source.allowed
        sources.append(source)
    matches = search.in_order(sources, _search(engine, snapshots[0], query), k)
    scopes = [snapshot.address.scope for snapshot in snapshots]
    return [Hit(**_fields(replace(match, shared=None), scopes[int(match.shared or 0)])) for match in matches]


def _search(engine: Engine, snapshot: Snapshot, query: Query) -> Search:
    options, index, fitted = engine.options, snapshot.index, weights.shipped()
    calendar = Calendar(engine.clock(), query.timezone or options.timezone)
    reader = options.reader if _knows_subjects(engine, snapshot, query) else None
    known = snapshot.profile, calendar.now(index.latest_offset), fitted
    question = reading.read(query.text, query.lead_up, options.embedder, reader, *known)
    limits = query.threshold, query.as_of, query.session
    return Search(question, calendar, fitted, *limits, options.reranker, engine.settings, query.notice)


def _knows_subjects(engine: Engine, snapshot: Snapshot, query: Query) -> bool:
    has_chat = engine.settings.notice_facts and (query.in_chat or bool(snapshot.profile.chat))
    return has_chat or reads_notes(engine.options.embedder, engine.options.reader)


def prepare(engine: Engine, snapshot: Snapshot, query: Query) -> tuple[Scopes, Search]:
    names = [name for name in dict.fromkeys(query.shared) if name != query.address.scope]
    shared = [_source(engine, engine.snapshot(engine.address(name)), query, name) for name in names]
    everything = own = _source(engine, snapshot, query)
    if query.hidden:
        unseen = own.index.select(Filter(), query.as_of, query.hidden)
        own = replace(own, allowed=own.allowed & unseen, current=own.current & unseen)
    return Scopes(own, shared, _scratch(snapshot, query), everything), _search(engine, snapshot, query)


def _source(engine: Engine, snapshot: Snapshot, query: Query, shared: str | None = None) -> Source:
    engine.check_embedder_of(snapshot)
    gone = [*snapshot.expired(), *(query.going if shared is None else ())]
    allowed = snapshot.index.select(query.filter, query.as_of, gone)
    columns = snapshot.index.columns
    current = allowed & (columns.ended_at > (FOREVER - 1 if query.as_of is None else query.as_of))
    current = current if engine.settings.notice_facts else current & ~columns.noticed
    return Source(snapshot.index, snapshot.profile, allowed, current, shared, has_facts=shared is None)


def _scratch(snapshot: Snapshot, query: Query) -> list[Entry]:
    """The working memories that the query may see."""
    found, at = [], FOREVER if query.as_of is None else query.as_of
    for id, versions in snapshot.scratch.items():
        is_gone = id in query.hidden or id in query.going or versions[-1].withheld or not snapshot.get(id)
        for entry in [version for version in versions if version.valid_from <= at and not is_gone][-1:]:
            is_seen = query.session is None or entry.session in (None, query.session)
            is_seen = is_seen and query.filter.matches(entry)
            found += [entry] * (is_seen and not snapshot.profile.is_outdated(entry, entry.text, at))
    return found


def _count_uses(
    engine: Engine, snapshot: Snapshot, matches: Sequence[Match], started: float, tokens: int | None = None
) -> dict[str, Use]:
    """A shared scope is only read, so its memories count no use."""
    ids = list(dict.fromkeys(match.entry.id for match in matches if match.shared is None))
    uses = engine.count_uses(snapshot, ids)
    engine.report("recall", snapshot.address, ids, started, tokens)
    return uses


def _context(block: Block, scope: str | None, uses: dict[str, Use], is_empty: bool, budget: int) -> Context:
    """With partials rather than closures, so that a cache or another process can be handed it."""
    block = block.within(budget)
    hits, refit = partial(_hits, block.matches, scope, uses), partial(_context, block, scope, uses, is_empty)
    return Context(block.text, block.tokens, budget, hits, refit, _scope_is_empty=is_empty and not block.text)


def _hits(matches: Sequence[Match], scope: str | None, uses: Mapping[str, Use]) -> list[Hit]:
    hits = Hits()
    for match in matches:
        fields = _fields(match, scope)
        if match.shared is None and (use := uses.get(match.entry.id)):
            fields["access_count"] += use.recalls
            fields["accessed_at"] = to_datetime(use.at)
        hits.append(Hit(**fields))
    return hits


def _fields(match: Match, scope: str | None) -> dict[str, Any]:
    """The arguments of a `Hit`."""
    fields = match.entry.record_fields(scope if match.shared is None else match.shared)
    fields |= dict(text=match.text(), excerpt=match.excerpt)
    return fields | dict(score=match.score, similarity=match.similarity, why=match.why)
