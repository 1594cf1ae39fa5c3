"""Changing a memory or a noticed fact by its id.

A noticed fact is part of its turn. To correct or pin one, a semantic memory is stored under the fact's id,
which takes its place and leaves what the user said alone.
"""

from collections.abc import Mapping
from typing import Any

from tiered_memory.engine import Engine, Snapshot, operations
from tiered_memory.engine.recalling import profile_of
from tiered_memory.entry import Address, to_datetime
from tiered_memory.errors import MemoryNotFoundError
from tiered_memory.facts.profile import Known
from tiered_memory.notes import as_note, screen
from tiered_memory.records import Record, Tier


def update(
    engine: Engine, address: Address, id: str, given: Mapping[str, Any], withheld: bool | None
) -> Record:
    snapshot = engine.snapshot(address)
    change: operations.Operation
    if versions := snapshot.get(id):
        current = versions[-1]
        fields = {"text": current.text, "speaker": current.speaker, **given, "scope": address.scope, "id": id}
        note = as_note(fields)
        screened = screen(note, engine.options.before_write)
        changes = {name: value for name, value in screened if name in given or value != getattr(note, name)}
        change = operations.Revise(id, changes)
    else:
        change = _as_memory(engine, snapshot, id, given)
    marking = [] if withheld is None else [operations.Mark(id, {"withheld": withheld})]
    return engine.commit(address, [change, *marking])[-1].record(address.scope)


def promote(engine: Engine, address: Address, id: str) -> Record:
    snapshot = engine.snapshot(address)
    change = operations.Promote(id) if snapshot.get(id) else _as_memory(engine, snapshot, id, {})
    return engine.commit(address, [change])[-1].record(address.scope)


def noticed(engine: Engine, snapshot: Snapshot, id: str) -> Known | None:
    """The words in a turn that have this id, even if a correction has taken their place."""
    versions = snapshot.get(id)
    profile = profile_of(engine, snapshot)
    turn = versions[-1].source if versions else (fact := profile.get(id)) and fact.entry.id
    facts = profile.within(turn) if turn and snapshot.get(turn) else ()
    return next((fact for fact in facts if fact.id == id and fact.noticed), None)


def _as_memory(engine: Engine, snapshot: Snapshot, id: str, given: Mapping[str, Any]) -> operations.Remember:
    scope = snapshot.address.scope
    if not (fact := noticed(engine, snapshot, id)):
        raise MemoryNotFoundError(f"There is no memory with id {id!r} in scope {scope!r}.")
    fields: dict[str, Any] = {"text": fact.text, "tier": Tier.SEMANTIC, "metadata": {"source": fact.entry.id}}
    if fact.speaker != "user":  # in a group, it stays its speaker's
        fields["speaker"] = fact.speaker
    if given.get("text", fact.text) == fact.text:
        fields["at"] = to_datetime(fact.at)
    note = as_note({**fields, **given, "scope": scope, "id": id})
    return operations.Remember(screen(note, engine.options.before_write), marks={"source": fact.entry.id})
