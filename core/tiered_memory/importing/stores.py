"""What other memory stores hold: mem0, the MCP memory server and LangGraph's stores."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Final

from tiered_memory.conversation.text import mended
from tiered_memory.engine.operations import Marks, Remember
from tiered_memory.errors import InvalidInputError, MemoryRefusedError
from tiered_memory.importing.objects import Item
from tiered_memory.importing.reading import Overwrite, Reading, refusal
from tiered_memory.items import Put, writes
from tiered_memory.notes import Note, screen

_KEPT: Final = ("agent_id", "run_id", "actor_id", "role", "attributed_to", "categories")  # as metadata
_BY_MODEL: Final[Marks] = {"by_model": True}  # so that none is taken for the user's standing instruction


def mem0(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    """What `get_all` returns."""
    now = datetime.now(UTC)
    for item in items:
        scope = reading.scope_for(item.place, *_mem0_owner(item))
        text, metadata = item.get("memory"), item.get("metadata") or {}
        if not isinstance(text, str) or not isinstance(metadata, dict):
            raise refusal(item.place, 'mem0 gives a text as "memory", and an object or null as "metadata"')
        last_day = item.time("expiration_date", order=reading.date_order)
        ttl = last_day.replace(tzinfo=UTC) - now + timedelta(days=1) if last_day else None
        if ttl is not None and ttl <= timedelta(0):
            reading.skipped["past the expiration date"] += 1
            continue
        fields = {
            "text": mended(text),
            "id": item.get("id"),
            "scope": scope,
            "session": item.first("run_id"),
            "at": item.time("updated_at", "created_at", order=reading.date_order),
            "ttl": ttl,
            "metadata": {key: item[key] for key in _KEPT if item.get(key)} | metadata,
        }
        yield reading.memory(item.place, fields, _BY_MODEL)


def is_graph(item: Item) -> bool:
    return item.get("type") in ("entity", "relation") or item.keys() == {"entities", "relations"}


def graph(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    """The MCP memory server's file, or its `read_graph` result. Each observation and relation is a fact."""
    for item in items:
        for part in [*item.each("entities"), *item.each("relations")] if "entities" in item else [item]:
            match part:
                case {"name": str(name), "entityType": str(kind), "observations": list(seen)} if all(
                    isinstance(each, str) for each in seen
                ):
                    texts = [f"{name}: {each}" for each in seen if each.strip()] or [f"{name}: {kind}"]
                    metadata = {"entity": name, "entity_type": kind}
                case {"from": str(name), "relationType": str(kind), "to": str(other)}:
                    texts = [f"{name} {kind.replace('_', ' ')} {other}"]
                    metadata = {"entity": name, "relation": kind, "to": other}
                case _:
                    raise refusal(
                        part.place,
                        'an entity has a "name", an "entityType" and texts as "observations", '
                        'and a relation has a "from", a "to" and a "relationType"',
                    )
            for text in texts:
                yield reading.memory(part.place, {"text": mended(text), "metadata": metadata}, _BY_MODEL)


def is_langgraph_item(item: Item) -> bool:
    return item.keys() >= {"namespace", "key", "value"}


def langgraph(items: Iterable[Item], reading: Reading) -> Iterator[Remember]:
    """What `Item.dict()` gives. With no scope named, `TieredMemoryStore` can read them back."""
    if reading.tier or reading.session:
        raise InvalidInputError("LangGraph's items have no tiers or sessions. Drop --tier and --session.")

    def screened(note: Note) -> Note:
        """The hook is shown the scope that the item goes to."""
        moved = screen(note.model_copy(update={"scope": reading.scope or note.scope}), reading.before_write)
        return moved.model_copy(update={"scope": note.scope})

    for item in items:
        if not is_langgraph_item(item) or item["value"] is None:
            raise refusal(item.place, 'each item has a "namespace", a "key" and a "value"')
        created, updated = (item.time(key, order=reading.date_order) for key in ("created_at", "updated_at"))
        put = Put(item["namespace"], item["key"], item["value"], created_at=created, updated_at=updated)
        try:
            memory = writes(put, screened if reading.before_write else None)[-1]
        except (InvalidInputError, MemoryRefusedError) as error:
            raise type(error)(f"{item.place}: {error}") from None
        assert isinstance(memory, Remember)
        scope = reading.scope_for(item.place, f"the namespace {tuple(put.namespace)}", memory.note.scope)
        yield Overwrite(memory.note.model_copy(update={"scope": scope}), marks=memory.marks)


def _mem0_owner(item: Item) -> tuple[str, str | None]:
    """Who they are, and their scope. With no user named, each run of an agent may be another person."""
    if (user := item.first("user_id")) is not None:
        return f"the user {user}", str(user)
    ids = {kind: item.first(f"{kind}_id") for kind in ("agent", "run")}
    scope = "/".join(f"{kind}:{id}" for kind, id in ids.items() if id is not None)
    return (f"the agent or run {scope}", scope) if scope else ("nobody", None)
