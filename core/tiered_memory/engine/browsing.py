"""Looking at memories, which does not count as a use."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from tiered_memory.engine.engine import Engine
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.entry import Address, Entry, to_datetime
from tiered_memory.errors import InvalidInputError
from tiered_memory.filters import Filter
from tiered_memory.records import ALL_SCOPES, History, Record, Stats, Tier, Whose


def get(snapshot: Snapshot, id: str, embedding: bool) -> Record | None:
    return _record(snapshot, versions[-1], embedding) if (versions := snapshot.get(id)) else None


def history(snapshot: Snapshot, id: str) -> list[Record]:
    versions = (version.record(snapshot.address.scope) for version in snapshot.get(id))
    return History(versions, to_datetime(snapshot.now))


def records(
    held: Callable[[], Engine], scope: Whose, filter: Filter, page: slice, newest_first: bool, embedding: bool
) -> Iterator[Record]:
    """A scope at a time, each from one snapshot."""

    def entries() -> Iterator[tuple[Snapshot, Entry]]:
        for address in held().addresses(scope):
            snapshot = held().snapshot(address)
            for entry in snapshot.in_order(filter, newest_first=newest_first):
                yield snapshot, entry

    return (_record(*found, embedding) for found in islice(entries(), page.start, page.stop))


def stats(engine: Engine, scope: Whose) -> dict[str | None, dict[str, int]]:
    counts = sorted(_counts(engine, scope), key=lambda pair: pair[0].scope or "")
    return Stats((address.scope, {tier.value: own[tier] for tier in Tier}) for address, own in counts if own)


def require_explicit_scope(engine: Engine, scope: Whose, call: str) -> None:
    """With no scope, a call on everything would do too much, and one on the unscoped too little."""
    if scope is None and stats(engine, ALL_SCOPES).keys() - {None}:
        raise InvalidInputError(
            f"{call}() was given no scope, but this store has scoped memories. "
            "Pass scope=<the one you mean>, or scope=ALL_SCOPES."
        )


def _counts(engine: Engine, scope: Whose) -> Iterator[tuple[Address, Counter[Tier]]]:
    """Among all scopes, one is loaded only if it has scratch, or something in it may have expired."""
    unsettled = dict.fromkeys(engine.with_scratch() if scope is ALL_SCOPES else [engine.address(scope)])
    if scope is ALL_SCOPES:
        now = engine.now()
        for address, summary in engine.store.backend.summaries(engine.options.namespace).items():
            if address in unsettled or summary.due <= now:
                unsettled[address] = None
            else:
                yield address, Counter(summary.counts)
    for address in unsettled:
        yield address, engine.snapshot(address).counts()


def _record(snapshot: Snapshot, entry: Entry, embedding: bool) -> Record:
    vector = snapshot.vectors(entry)[0].tolist() if embedding else None
    return Record(**entry.record_fields(snapshot.address.scope), embedding=vector)
