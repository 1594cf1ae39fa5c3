"""Looking at memories, which does not count as a use."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address, Entry, to_datetime
from tiered_memory.errors import InvalidInputError
from tiered_memory.filters import Filter
from tiered_memory.records import ALL_SCOPES, AllScopes, History, Record, Stats, Tier


def get(workspace: Workspace, address: Address, id: str, *, embedding: bool) -> Record | None:
    with workspace.view(address) as view:
        versions = view.get(id)
        return _record(view, versions[-1], embedding) if versions else None


def history(workspace: Workspace, address: Address, id: str) -> list[Record]:
    with workspace.view(address) as view:
        return History((version.record(address.scope) for version in view.get(id)), to_datetime(view.now))


def records(
    held: Callable[[], Workspace],
    scope: str | AllScopes | None,
    filter: Filter,
    *,
    embedding: bool,
    offset: int = 0,
    limit: int | None = None,
    newest_first: bool = False,
) -> Iterator[Record]:
    """A scope at a time, oldest first. No lock is held between two records."""

    def entries() -> Iterator[tuple[Snapshot, Entry]]:
        for address in addresses(held(), scope):
            snapshot = held().snapshot(address)
            current = (versions[-1] for versions in snapshot.memories(filter))
            for entry in sorted(current, key=lambda e: (e.at, e.seq), reverse=newest_first):
                yield snapshot, entry

    page = islice(entries(), offset, None if limit is None else offset + limit)
    return (_record(snapshot, entry, embedding) for snapshot, entry in page)


def addresses(workspace: Workspace, scope: str | AllScopes | None) -> list[Address]:
    if scope is not ALL_SCOPES:
        return [workspace.address(scope)]
    stored = (address for address, _ in workspace.engine.store.scan(workspace.options.namespace))
    return sorted({*stored, *workspace.scratch.addresses()}, key=lambda address: address.scope or "")


def stats(workspace: Workspace, scope: str | AllScopes | None) -> dict[str | None, dict[str, int]]:
    counts: dict[Address, Counter[Tier]] = defaultdict(Counter)
    unsettled = {workspace.address(scope)} if scope is not ALL_SCOPES else set(workspace.scratch.addresses())
    if scope is ALL_SCOPES:
        # Most scopes can be counted from their rows' fields, without loading an index.
        now, seen = workspace.now(), set()
        for address, entry in workspace.engine.store.scan(workspace.options.namespace):
            if entry.expires_at is not None and entry.expires_at <= now:
                unsettled.add(address)
            elif (address, entry.id) not in seen:
                seen.add((address, entry.id))
                counts[address][entry.tier] += 1
    for address in unsettled:
        with workspace.view(address) as view:
            counts[address] = Counter(versions[-1].tier for versions in view.memories())
    return Stats(
        (address.scope, {tier.value: counts[address][tier] for tier in Tier})
        for address in sorted(counts, key=lambda address: address.scope or "")
        if counts[address]
    )


def require_explicit_scope(workspace: Workspace, scope: str | AllScopes | None, call: str) -> None:
    """With no scope, a call on everything would do too much, and one on the unscoped too little."""
    if scope is None and any(name is not None for name in stats(workspace, ALL_SCOPES)):
        raise InvalidInputError(
            f"{call}() was given no scope, but this store has scoped memories. "
            "Pass scope=<the one you mean>, or scope=ALL_SCOPES."
        )


def _record(view: Snapshot, entry: Entry, embedding: bool) -> Record:
    vector = view.vectors(entry)[0].tolist() if embedding else None
    return Record(**entry.record_fields(view.cached.address.scope), embedding=vector)
