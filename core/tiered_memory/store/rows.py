"""Format 1: how an entry is laid out in rows.

Each version of a memory is one row: its text is the document, and the vector of its first passage is the
embedding. Each further passage is a row with only a vector. Fields are scalars, since Chroma alters or
rejects other values.
"""

import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Final

import numpy as np

from tiered_memory.entry import Address, Entry, Stale, Vectors, digest
from tiered_memory.records import Tier
from tiered_memory.store.table import Row

EXPIRING: Final = {"expiring": {"$gte": 0}}
_ELSEWHERE: Final = {
    "text",
    "metadata",
    "episode",
    "vectors",
    "incidental",
    "statements",
    "statement_vectors",
}
# The rest of an entry is one JSON field, without the values that are defaults.
_STATE: Final = {field.name: field.default for field in fields(Entry) if field.name not in _ELSEWHERE}


def row_id(address: Address, entry: Entry) -> str:
    return digest(*address, *entry.key)


def passage_ids(main_id: str, passages: int) -> list[str]:
    """The rows of the second passage onwards."""
    return [f"{main_id}.{number}" for number in range(1, passages)]


def main_id(id: str) -> str:
    return id.partition(".")[0]


def in_scope(address: Address) -> dict[str, str]:
    return {"scope": address.key}


def in_namespace(namespace: str | None) -> dict[str, str]:
    return {"namespace": digest(namespace)}


def expiring_in(namespace: str | None) -> dict[str, int]:
    """Only rows with an expiry have this field. It is a number so that `EXPIRING` can find them all."""
    return {"expiring": int(digest(namespace)[:12], 16)}


def to_fields(address: Address, entry: Entry) -> dict[str, Any]:
    state = {name: value for name, default in _STATE.items() if (value := getattr(entry, name)) != default}
    return {
        **in_scope(address),
        **in_namespace(address.namespace),
        **({"expiring": None} if entry.expires_at is None else expiring_in(address.namespace)),
        "entry": json.dumps({"address": address, **state}, separators=(",", ":")),
        "metadata": None if entry.metadata == "{}" else entry.metadata,
        "episode": entry.episode,
    }


def to_rows(address: Address, entry: Entry) -> list[Row]:
    """The main row comes first: passages that a crash cuts off are embedded again from its text."""
    assert entry.vectors is not None
    id = row_id(address, entry)
    passages = zip(passage_ids(id, len(entry.spans)), entry.vectors[1:], strict=True)
    main = Row(id, to_fields(address, entry), entry.text, entry.vectors[0])
    return [main, *(Row(id, vector=vector) for id, vector in passages)]


def from_row(row: Row) -> tuple[Address, Entry]:
    """With vectors if the row is the entry's only one, and has a sound vector."""
    assert row.fields is not None
    state = json.loads(row.fields["entry"])
    address = Address(*state.pop("address"))
    state |= {"tier": Tier(state["tier"]), "spans": tuple(map(tuple, state["spans"]))}
    state["stale"] = tuple(Stale(*stale) for stale in state.get("stale", ()))
    return address, Entry(
        text=row.text or "",
        metadata=row.fields.get("metadata", "{}"),
        episode=row.fields.get("episode"),
        vectors=stacked([row.vector]) if len(state["spans"]) == 1 else None,
        **state,
    )


def stacked(vectors: Sequence[Vectors | None]) -> Vectors | None:
    """None unless all are there and of unit length, or zero as a user's embedder may give."""
    sound = [v for v in vectors if v is not None and (abs(float(v @ v) - 1) < 0.05 or not v.any())]
    return np.array(sound) if len(sound) == len(vectors) else None
