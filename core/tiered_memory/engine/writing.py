"""Remembering, updating and promoting."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tqdm import tqdm

from tiered_memory.engine.draft import Draft
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address, Entry
from tiered_memory.errors import StorageError
from tiered_memory.notes import Episode, Note, as_note, screen
from tiered_memory.records import Record
from tiered_memory.store.store import Advance
from tiered_memory.tiers import revisions


def remember(
    workspace: Workspace,
    notes: Sequence[Note],
    *,
    episode: Episode | None = None,
    progress: bool = False,
    only_if: Callable[[Draft], bool] = lambda draft: True,
) -> list[Record]:
    """One write for each scope among the notes, after all are embedded."""
    started = time.perf_counter()
    vectorizer = prepared(workspace, [(note.text, note.speaker) for note in notes], progress=progress)
    positions = defaultdict(list)
    for position, note in enumerate(notes):
        positions[note.scope].append(position)

    def edit(own: list[int], draft: Draft) -> dict[int, Entry]:
        return {at: _apply(workspace, draft, notes[at], episode) for at in own} if only_if(draft) else {}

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


def update(workspace: Workspace, address: Address, id: str, given: Mapping[str, Any]) -> Record:
    started = time.perf_counter()
    current = workspace.change(address, lambda draft: draft.require(id)[-1])
    note = as_note(
        {"text": current.text, "speaker": current.speaker, **given, "scope": address.scope, "id": id}
    )
    screened = screen(note, workspace.options.before_write)
    given = {name: value for name, value in screened if name in given or value != getattr(note, name)}
    vectorizer = None
    if (screened.text, screened.speaker) != (current.text, current.speaker):
        vectorizer = prepared(workspace, [(screened.text, screened.speaker)])

    def edit(draft: Draft) -> Entry:
        draft.put(
            id, revisions.updated(draft.require(id), given, draft.next_seq(), draft.now, draft.settings)
        )
        return draft.stored(id)[-1]

    record = workspace.change(address, edit, vectorizer).record(address.scope)
    workspace.report("remember", address, [id], started)
    return record


def promote(workspace: Workspace, address: Address, id: str) -> Record:
    def edit(draft: Draft) -> Entry:
        draft.require(id)
        draft.promote(id)
        return draft.stored(id)[-1]

    return workspace.change(address, edit).record(address.scope)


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
    versions, seq = revisions.remembered(draft.get(fresh.id), note, episode, fresh, spare_seq, draft.settings)
    draft.put(fresh.id, versions)
    return next(version for version in reversed(versions) if version.seq == seq)
