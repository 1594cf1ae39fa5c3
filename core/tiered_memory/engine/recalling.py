"""Recalling, which counts as a use and never writes to Chroma."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial

from tiered_memory.engine import Engine, Snapshot
from tiered_memory.engine.shared import Use
from tiered_memory.entry import Address, Entry, to_datetime
from tiered_memory.filters import Filter
from tiered_memory.recall import search
from tiered_memory.recall.search import Block, Match, Search
from tiered_memory.records import Context, Explanation, Hit, Hits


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


def recall(
    engine: Engine, query: Query, k: int, *, count_use: bool = True, snapshot: Snapshot | None = None
) -> list[Hit]:
    started, prepared = time.perf_counter(), _prepare(engine, query)
    snapshot = snapshot or engine.snapshot(query.address)
    matches = search.best(snapshot.index, *_narrow(engine, snapshot, query, prepared), k)
    uses = engine.count_uses(snapshot, [match.entry.id for match in matches]) if count_use else {}
    if count_use:
        engine.report("recall", query.address, list(uses), started)
    return Hits(_hits(matches, query.address.scope, uses), scope_is_empty=snapshot.is_empty)


def context(
    engine: Engine, query: Query, budget: int, k: int | None, snapshot: Snapshot | None = None
) -> Context:
    """A caller that has just read the scope gives its `snapshot`, which saves a request to a server."""
    started, snapshot = time.perf_counter(), snapshot or engine.snapshot(query.address)
    block = _block(engine, snapshot, query, budget, k)
    uses = engine.count_uses(snapshot, [match.entry.id for match in block.matches])
    engine.report("recall", query.address, list(uses), started, block.tokens)
    return replace(_context(block, query.address.scope, uses, budget), _scope_is_empty=snapshot.is_empty)


def explain(engine: Engine, query: Query, budget: int, k: int | None) -> Explanation:
    snapshot = engine.snapshot(query.address)
    found = _context(_block(engine, snapshot, query, budget, k), query.address.scope, {}, budget)
    return Explanation.of(replace(found, _scope_is_empty=snapshot.is_empty), [])


def _block(engine: Engine, snapshot: Snapshot, query: Query, budget: int, k: int | None) -> Block:
    narrowed = _narrow(engine, snapshot, query, _prepare(engine, query))
    block = search.fit(snapshot.index, *narrowed, budget, engine.options.count_tokens)
    return block if k is None else block.best(k).within(budget)


def _context(block: Block, scope: str | None, uses: dict[str, Use], budget: int) -> Context:
    """With partials rather than closures, so that a cache or another process can be handed it."""
    block = block.within(budget)
    hits, refit = partial(_hits, block.matches, scope, uses), partial(_context, block, scope, uses)
    return Context(block.text, block.tokens, budget, hits, refit)


def _prepare(engine: Engine, query: Query) -> Search:
    return search.prepare(
        query.text,
        embedder=engine.options.embedder,
        now=engine.now(),
        filter=query.filter,
        threshold=query.threshold,
        as_of=query.as_of,
        lead_up=query.lead_up,
        reranker=engine.options.reranker,
    )


def _narrow(engine: Engine, snapshot: Snapshot, query: Query, prepared: Search) -> tuple[list[Entry], Search]:
    """The scratch that the query may see, and the search without what it may not."""
    engine.check_embedder_of(snapshot)
    hidden = {*snapshot.expired(), *query.hidden}
    scratch = []
    for id, versions in snapshot.scratch.items():
        held = [v for v in versions if query.as_of is None or v.valid_from <= query.as_of]
        if held and id not in hidden and (query.session is None or held[-1].session in (None, query.session)):
            scratch.append(held[-1])
    return scratch, replace(prepared, exclude=hidden) if hidden else prepared


def _hits(matches: Sequence[Match], scope: str | None, uses: dict[str, Use]) -> list[Hit]:
    hits = Hits()
    for match in matches:
        fields = match.entry.record_fields(scope)
        if use := uses.get(match.entry.id):
            fields["access_count"] += use.recalls
            fields["accessed_at"] = to_datetime(use.at)
        hits.append(
            Hit(
                **fields, score=match.score, similarity=match.similarity, why=match.why, excerpt=match.excerpt
            )
        )
    return hits
