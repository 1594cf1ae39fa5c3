"""Changing a memory by its id."""

from collections.abc import Mapping
from typing import Any

from tiered_memory.engine import Engine, operations
from tiered_memory.entry import Address
from tiered_memory.errors import MemoryNotFoundError
from tiered_memory.notes import as_note, screen
from tiered_memory.records import Record


def update(
    engine: Engine, address: Address, id: str, given: Mapping[str, Any], withheld: bool | None
) -> Record:
    versions = engine.snapshot(address).get(id)
    if not versions:
        raise MemoryNotFoundError(f"There is no memory with id {id!r} in scope {address.scope!r}.")
    current = versions[-1]
    note = as_note(
        {"text": current.text, "speaker": current.speaker, **given, "scope": address.scope, "id": id}
    )
    screened = screen(note, engine.options.before_write)
    changes = {name: value for name, value in screened if name in given or value != getattr(note, name)}
    marking = [] if withheld is None else [operations.Mark(id, {"withheld": withheld})]
    return engine.commit(address, [operations.Revise(id, changes), *marking])[-1].record(address.scope)


def promote(engine: Engine, address: Address, id: str) -> Record:
    return engine.commit(address, [operations.Promote(id)])[-1].record(address.scope)
