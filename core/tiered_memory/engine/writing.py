"""Writes that may span several scopes. Each scope's part is one commit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from tqdm import tqdm

from tiered_memory.engine import browsing
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.operations import Clear, Remember
from tiered_memory.errors import StorageError
from tiered_memory.filters import Filter
from tiered_memory.notes import Episode, Note
from tiered_memory.records import ALL_SCOPES, AllScopes, Record
from tiered_memory.threads import pacer


def remember(
    engine: Engine, notes: Sequence[Note], *, episode: Episode | None = None, progress: bool = False
) -> list[Record]:
    """All the notes are embedded before any is stored."""
    if not notes:
        return []
    vectorizer = engine.vectorizer()
    vectorizer.prepare(notes, progress=progress)
    positions = defaultdict(list)
    for position, note in enumerate(notes):
        positions[note.scope].append(position)
    records: dict[int, Record] = {}
    for scope, own, advance in _storing(positions, progress=progress):
        operations = [Remember(notes[position], episode) for position in own]
        try:
            done = engine.apply(engine.address(scope), operations, vectorizer, advance).done
        except StorageError as error:
            if stored := [record.id for record in records.values()]:
                message = f"{error} Before that, {len(stored):,} memories were stored: see stored_ids."
                raise StorageError(message, stored) from error
            raise
        for position, (_, entry) in pacer.paced(zip(own, done, strict=True)):
            records[position] = entry.record(scope)
    return [records[position] for position in sorted(records)]


def clear(engine: Engine, scope: str | AllScopes | None, filter: Filter) -> int:
    browsing.require_explicit_scope(engine, scope, "clear")
    count = 0
    if scope is ALL_SCOPES and filter == Filter():
        # Other workers may hold scratch for scopes that we cannot see. Ours is counted before all is voided.
        count = sum(len(engine.commit(address, [Clear(filter)])) for address in engine.with_scratch())
        engine.store.backend.clear_namespace(engine.options.namespace)
    for address in browsing.addresses(engine, scope):
        matches_learning = any(map(filter.matches, engine.learning.expected(address)))
        count += len(engine.commit(address, [Clear(filter, matches_learning)]))
    if filter.session is not None and filter == Filter(session=filter.session) and scope is not ALL_SCOPES:
        engine.transcripts.drop((engine.address(scope), filter.session))
    return count


def _storing(
    positions: Mapping[str | None, list[int]], *, progress: bool
) -> Iterator[tuple[str | None, list[int], Callable[[float], object] | None]]:
    """Each scope and its notes, under one progress bar. Writing can take as long as embedding."""
    if not progress:  # even a disabled bar costs time
        yield from ((scope, own, None) for scope, own in pacer.paced(positions.items()))
        return
    with tqdm(desc="Storing", total=sum(map(len, positions.values())), unit="memory") as bar:

        def advance(size: int, end: int, share: float) -> None:
            bar.update(min(round(size * share), end - bar.n))

        for scope, own in pacer.paced(positions.items()):
            end = int(bar.n) + len(own)
            yield scope, own, partial(advance, len(own), end)
            bar.update(end - bar.n)
