"""Which scope and which memory the user means."""

from typing import TYPE_CHECKING

from tiered_memory.display.wording import SHORT_ID, short_id
from tiered_memory.errors import InvalidInputError, MemoryNotFoundError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory
    from tiered_memory.records import AllScopes


def chosen_scope(scope: str | None, all_scopes: bool) -> "str | AllScopes | None":
    from tiered_memory.records import ALL_SCOPES

    if all_scopes and scope is not None:
        raise InvalidInputError("Give --scope or --all-scopes, not both.")
    return ALL_SCOPES if all_scopes else scope


def explicit_scope(memory: "TieredMemory", scope: str | None, all_scopes: bool) -> "str | AllScopes | None":
    if scope is None and not all_scopes and (scopes := memory.scopes()):
        raise InvalidInputError(f"This store has scopes ({_some(scopes)}). Pass --scope or --all-scopes.")
    return chosen_scope(scope, all_scopes)


def scope_hint(memory: "TieredMemory", scope: str | None) -> str:
    """A forgotten or mistyped scope is the usual reason for finding nothing."""
    if memory.stats(scope=scope):
        return ""
    empty = "Every memory here has a scope" if scope is None else f"The scope {scope!r} is empty"
    scopes = memory.scopes()
    return f" {empty}: pass --scope with one of {_some(scopes)}." if scopes else " The store is empty."


def full_id(memory: "TieredMemory", id: str, scope: str | None) -> str:
    """Tables show only the start of a generated id, so that is enough if no other id shares it."""
    if memory.get(id, scope=scope):
        return id
    records = memory.records(scope=scope) if len(id) == SHORT_ID else ()
    match [record.id for record in records if short_id(record.id) == id]:
        case [only]:
            return only
        case []:
            raise MemoryNotFoundError(f"There is no memory with the id {id!r}.{scope_hint(memory, scope)}")
        case several:
            raise InvalidInputError(f"Several ids start with {id}: {_some(several)}. Give the whole id.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
