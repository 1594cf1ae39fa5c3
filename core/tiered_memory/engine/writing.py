"""Writes that may span several scopes. Each scope's part is one commit."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from tqdm import tqdm

from tiered_memory.engine import browsing
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.operations import Clear, Marks, Remember
from tiered_memory.errors import StorageError
from tiered_memory.filters import Filter
from tiered_memory.notes import Note
from tiered_memory.records import ALL_SCOPES, Record, Whose
from tiered_memory.store.backend import Upload
from tiered_memory.threads import pacer


def remember(engine: Engine, notes: Sequence[Note], marks: Marks, *, progress: bool = False) -> list[Record]:
    """All the notes are embedded before any is stored."""
    if not notes:
        return []
    vectorizer = engine.vectorizer()
    vectorizer.prepare(notes, progress=progress)
    positions = defaultdict(list)
    for position, note in enumerate(notes):
        positions[note.scope].append(position)
    records: dict[int, Record] = {}
    # Writing can take as long as embedding. Even a disabled bar costs time.
    with tqdm(desc="Storing", total=len(notes), unit="memory") if progress else nullcontext() as bar:
        for scope, own in pacer.paced(positions.items()):
            operations = [Remember(notes[position], marks) for position in own]
            upload = Upload(partial(_advance, bar, len(records), len(own)) if bar else None)
            try:
                done = engine.apply(engine.address(scope), operations, vectorizer, upload).done
            except StorageError as error:
                if stored := [record.id for record in records.values()]:
                    message = f"{error} Before that, {len(stored):,} memories were stored: see stored_ids."
                    raise StorageError(message, stored) from error
                raise
            for position, (_, entry) in pacer.paced(zip(own, done, strict=True)):
                records[position] = entry.record(scope)
            if bar:
                bar.update(len(records) - bar.n)
    return [records[position] for position in sorted(records)]


def clear(engine: Engine, scope: Whose, filter: Filter) -> int:
    browsing.require_explicit_scope(engine, scope, "clear")
    count = 0
    if scope is ALL_SCOPES and filter == Filter():
        # Other workers may hold scratch for scopes that we cannot see. Ours is counted before all is voided.
        count = sum(len(engine.commit(address, [Clear(filter)])) for address in engine.with_scratch())
        engine.store.backend.clear_namespace(engine.options.namespace)
    for address in engine.addresses(scope):
        matches_learning = any(map(filter.matches, engine.learning.expected(address)))
        count += len(engine.commit(address, [Clear(filter, matches_learning)]))
    if filter.session is not None and filter == Filter(session=filter.session) and scope is not ALL_SCOPES:
        engine.transcripts.drop((engine.address(scope), filter.session))
    return count


def _advance(bar: "tqdm[Any]", before: int, size: int, share: float) -> None:
    """By a share of one scope's notes. It stops at their end, since a write that loses is sent again."""
    bar.update(min(round(size * share), before + size - bar.n))
