"""What mem0's `get_all` returns."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

from tiered_memory.display.wording import counted
from tiered_memory.importing.objects import Item
from tiered_memory.importing.request import Request, bad_line
from tiered_memory.notes import Note

_KEPT: Final = ("agent_id", "run_id", "actor_id", "role", "attributed_to", "categories")  # as metadata


def notes(memories: Sequence[Item], request: Request) -> list[Note]:
    found, now = [], datetime.now(UTC)
    owners: dict[str | None, tuple[str, str]] = {}
    for memory in memories:
        owner = _owner(memory)
        scope = request.scope or owner[1] or None
        if owners.setdefault(scope, owner) != owner:
            raise bad_line(
                memory.line,
                f"{' '.join(owner)} would share the scope {scope!r} with {' '.join(owners[scope])}. "
                + ("Drop --scope to keep them apart" if request.scope else "Rename one of them"),
            )
        if not isinstance(memory.get("memory"), str) or not isinstance(memory.get("metadata") or {}, dict):
            raise bad_line(
                memory.line,
                'each of mem0\'s results has a text as "memory", and an object or null as "metadata"',
            )
        last_day = memory.time("expiration_date", order=request.date_order)
        ttl = last_day.replace(tzinfo=UTC) - now + timedelta(days=1) if last_day else None
        if ttl is not None and ttl <= timedelta(0):
            continue
        fields = {
            "text": memory["memory"],
            "id": memory.get("id"),
            "scope": scope,
            "session": memory.first("run_id"),
            "at": memory.time("updated_at", "created_at", order=request.date_order),
            "ttl": ttl,
            "metadata": {key: memory[key] for key in _KEPT if memory.get(key)}
            | (memory.get("metadata") or {}),
        }
        found.append(request.note(memory.line, fields))
    if expired := len(memories) - len(found):
        request.remark(f"Skipped {counted(expired)} past the expiration date.")
    return found


def _owner(memory: Item) -> tuple[str, str]:
    """What kind of owner, and their scope. With no user named, each run of an agent may be another person."""
    if memory.first("user_id") is not None:
        return "the user", str(memory["user_id"])
    parts = [
        f"{kind}:{memory[key]}" for kind in ("agent", "run") if memory.first(key := f"{kind}_id") is not None
    ]
    return "the agent or run" if parts else "nobody", "/".join(parts)
