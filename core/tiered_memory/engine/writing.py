"""Remembering, updating and promoting."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tqdm import tqdm

from tiered_memory.engine import operations as ops
from tiered_memory.engine.draft import Draft
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address, Entry, utc_offset
from tiered_memory.errors import StorageError
from tiered_memory.notes import Episode, Note
from tiered_memory.records import Record
from tiered_memory.store.store import Advance
from tiered_memory.tiers import revisions


def remember(
    workspace: Workspace,
    notes: Sequence[Note],
    *,
    episode: Episode | None = None,
    progress: bool = False,
) -> list[Record]:
    """One write for each scope among the notes, after all are embedded."""
    started = time.perf_counter()
    vectorizer = prepared(workspace, [(note.text, note.speaker) for note in notes], progress=progress)
    positions = defaultdict(list)
    for position, note in enumerate(notes):
        positions[note.scope].append(position)

    def edit(own: list[int], draft: Draft) -> dict[int, Entry]:
        return {at: _apply(workspace, draft, notes[at], episode) for at in own}

    records: dict[int, Record] = {}
    for scope, own, advance in _storing(positions, progress=progress):
        address = workspace.address(scope)
        try:
            written = workspace.change(address, partial(edit, own), vectorizer, advance)
        except StorageError as error:
            if stored := [record.id for record in records.values()] + error.stored_ids:
                message = f"{error} Before that, {len(stored):,} memories were stored: see stored_ids."
                raise StorageError(message, stored) from error
            raise
        records |= {position: entry.record(scope) for position, entry in written.items()}
        workspace.report("remember", address, [entry.id for entry in written.values()], started, if_any=True)
    bound_scratch(workspace)
    return [records[position] for position in sorted(records)]


def commit(workspace: Workspace, address: Address, operations: Sequence[ops.Operation]) -> list[Entry]:
    started = time.perf_counter()
    said = [(op.note.text, op.note.speaker) for op in operations if isinstance(op, ops.Remember)]

    def edit(draft: Draft) -> list[tuple[ops.Operation, Entry]]:
        if not all(_holds(draft, op) for op in operations):
            return []
        return [(op, entry) for op in operations if (entry := _perform(workspace, draft, op))]

    done = workspace.change(address, edit, prepared(workspace, said))
    written = [entry.id for op, entry in done if isinstance(op, ops.Remember | ops.Revise | ops.Rewrite)]
    workspace.report("remember", address, written, started, if_any=True)
    deleted = [entry.id for op, entry in done if isinstance(op, ops.Delete)]
    workspace.report("forget", address, deleted, started, if_any=True)
    bound_scratch(workspace)
    return [entry for _, entry in done]


def _holds(draft: Draft, op: ops.Operation) -> bool:
    match op:
        case ops.IfAbsent(id):
            return not draft.get(id)
        case ops.IfPresent(id):
            return any(not current.withheld for current in draft.get(id)[-1:])
        case ops.IfNotCleared(since):
            return draft.cleared == since
    return True


def _perform(workspace: Workspace, draft: Draft, op: ops.Operation) -> Entry | None:
    match op:
        case ops.Remember(note, episode, marks):
            entry = _apply(workspace, draft, note, episode)
            draft.put(
                entry.id,
                tuple(replace(v, **marks) if v.seq == entry.seq else v for v in draft.stored(entry.id)),
            )
            return replace(entry, **marks)
        case ops.Revise(id, given):
            draft.put(
                id, revisions.updated(draft.require(id), given, draft.next_seq(), draft.now, draft.settings)
            )
        case ops.Rewrite(id, text) if versions := draft.get(id):
            blank = replace(versions[-1], stale=(), statements=None, statement_vectors=None)
            draft.put(id, (replace(blank, text=text, spans=(), vectors=None),))
        case ops.Mark(id, marks) if versions := draft.get(id):
            draft.put(id, tuple(replace(version, **marks) for version in versions))
        case ops.Promote(id):
            draft.require(id)
            draft.promote(id)
        case ops.Delete(id):
            versions = draft.get(id)
            draft.put(id, ())
            return versions[-1] if versions else None
        case ops.EndSession(session):
            entries = draft.session(session)
            for entry in entries:
                draft.put(entry.id, (*draft.stored(entry.id)[:-1], replace(entry, archived=True)))
            draft.retire([entry.id for entry in entries if entry.id in draft.scratch])
            return None
        case _:
            return None
    return draft.stored(id)[-1]


def prepared(
    workspace: Workspace, said: list[tuple[str, str | None]], *, progress: bool = False
) -> Vectorizer:
    vectorizer = Vectorizer(workspace.options.embedder)
    if said:
        workspace.check_embedder_once()
        vectorizer.prepare(said, progress=progress)
    return vectorizer


def bound_scratch(workspace: Workspace) -> None:
    """Keep working memory within its total limit, at the cost of the scopes that have been idle longest."""

    def surplus() -> int:
        return max(workspace.scratch.size - workspace.settings.working_total_limit, 0)

    for address in workspace.scratch.addresses() if surplus() else ():
        workspace.change(address, lambda draft: draft.retire(list(draft.scratch)[: surplus()]))
        if not surplus():
            break


def _storing(
    positions: Mapping[str | None, list[int]], *, progress: bool
) -> Iterator[tuple[str | None, list[int], Advance]]:
    """Each scope and its notes, under one progress bar. Writing can take as long as embedding."""
    if not progress:  # even a disabled bar costs time
        yield from ((scope, own, lambda share: None) for scope, own in positions.items())
        return
    with tqdm(desc="Storing", total=sum(map(len, positions.values())), unit="memory") as bar:
        for scope, own in positions.items():
            end = bar.n + len(own)
            yield scope, own, partial(lambda size, share: bar.update(int(size * share)), len(own))
            bar.update(end - bar.n)


def _apply(workspace: Workspace, draft: Draft, note: Note, episode: Episode | None) -> Entry:
    tier = revisions.chosen_tier(note, workspace.options.default_tier)
    spare_seq = draft.next_seq()
    fresh = revisions.first_version(note, episode, tier, draft.next_seq(), draft.now, draft.settings)
    if note.at is None:
        fresh = replace(fresh, offset=utc_offset(workspace.clock()))
    versions, seq = revisions.remembered(draft.get(fresh.id), note, episode, fresh, spare_seq, draft.settings)
    draft.put(fresh.id, versions)
    return next(version for version in reversed(versions) if version.seq == seq)
