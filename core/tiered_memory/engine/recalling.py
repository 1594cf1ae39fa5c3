"""Recalling, which counts as a use and never writes to Chroma."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tiered_memory.display.results import Hits
from tiered_memory.engine.engine import Use
from tiered_memory.engine.view import View
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address, Entry, to_datetime
from tiered_memory.filters import Filter
from tiered_memory.recall import search
from tiered_memory.recall.search import Block, Match, Search
from tiered_memory.records import Context, Hit


@dataclass(frozen=True)
class Question:
    address: Address
    text: str
    filter: Filter = Filter()  # noqa: RUF009
    threshold: float | None = None
    as_of: int | None = None
    lead_up: str = ""
    hidden: Collection[str] = ()  # ids that the prompt already holds
    session: str | None = None  # a conversation does not see other sessions' scratch


def recall(workspace: Workspace, question: Question, k: int, *, count_use: bool = True) -> list[Hit]:
    started, prepared = time.perf_counter(), _prepare(workspace, question)
    with workspace.view(question.address) as view:
        matches = search.best(view.cached.index, *_narrow(workspace, view, question, prepared), k)
        uses = _count_uses(workspace, view, matches) if count_use else {}
    hits = _hits(matches, question.address.scope, uses)
    if count_use:
        workspace.report("recall", question.address, [hit.id for hit in hits], started)
    return hits


def context(workspace: Workspace, question: Question, budget: int, k: int | None) -> Context:
    started, prepared = time.perf_counter(), _prepare(workspace, question)
    count = workspace.options.count_tokens
    with workspace.view(question.address) as view:
        block = search.fit(view.cached.index, *_narrow(workspace, view, question, prepared), budget, count)
        block = block if k is None else block.best(k).within(budget)
        uses = _count_uses(workspace, view, block.matches)
    workspace.report("recall", question.address, list(uses), started, block.tokens)
    return _context(block, question.address.scope, uses, budget)


def _context(block: Block, scope: str | None, uses: dict[str, Use], budget: int) -> Context:
    """With partials rather than closures, so that a cache or another process can be handed it."""
    block = block.within(budget)
    hits, refit = partial(_hits, block.matches, scope, uses), partial(_context, block, scope, uses)
    return Context(block.text, block.tokens, budget, hits, refit)


def _prepare(workspace: Workspace, question: Question) -> Search:
    return search.prepare(
        question.text,
        embedder=workspace.options.embedder,
        now=workspace.now(),
        filter=question.filter,
        threshold=question.threshold,
        as_of=question.as_of,
        lead_up=question.lead_up,
        reranker=workspace.options.reranker,
    )


def _narrow(
    workspace: Workspace, view: View, question: Question, prepared: Search
) -> tuple[list[Entry], Search]:
    """The scratch that the question may see, and the search without what it may not."""
    workspace.check_embedder(view.head.generation)
    hidden = {*view.expired(), *question.hidden}
    scratch = []
    for id, versions in view.scratch.items():
        held = [v for v in versions if question.as_of is None or v.valid_from <= question.as_of]
        if (
            held
            and id not in hidden
            and (question.session is None or held[-1].session in (None, question.session))
        ):
            scratch.append(held[-1])
    return scratch, replace(prepared, exclude=hidden) if hidden else prepared


def _count_uses(workspace: Workspace, view: View, matches: Sequence[Match]) -> dict[str, Use]:
    if not matches:
        return {}
    unsaved = workspace.engine.uses.setdefault(view.cached.address, {})
    ids = [match.entry.id for match in matches]
    uses = {id: Use(unsaved[id].recalls + 1 if id in unsaved else 1, view.now) for id in ids}
    unsaved.update(uses)
    return uses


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
