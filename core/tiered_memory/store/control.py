"""The control collection: a store's format, its manifest and its embedder. No ordinary turn reads it."""

import base64
import json
import secrets
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store.connection import Connection
from tiered_memory.store.log import new_token
from tiered_memory.store.table import Row, Table

FORMAT: Final = 2
CONTROL: Final = "tiered-memory"
FORMAT_ROW: Final = "manifest"  # every release looks for the format under this id
# Chroma wants a vector on every row. Format 1 used one of size 1, so its workers cannot write here.
_NO_VECTOR: Final = np.zeros(2, np.float32)
_MANIFESTS: Final = "manifests"

Task: TypeAlias = Literal["compact", "reembed", "migrate"]


@dataclass(frozen=True)
class Manifest:
    """Memories live in one generation of collections. A task copies them to the next, and then switches."""

    number: int
    shards: int | None
    generation: str
    task: Task | None = None  # no writes are taken meanwhile
    unfinished: tuple[str, ...] = ()  # generations that tasks began, the latest last
    leftovers: bool = False  # whether there may be collections to drop
    store: str = field(default_factory=new_token)  # tells it from a store that was made in its place

    def collection(self, generation: str, scope_key: str) -> str:
        return prefix(generation) + (str(int(scope_key, 16) % self.shards) if self.shards else scope_key)


class EmbedderMark(NamedTuple):
    name: str
    fingerprint: Vectors


def prefix(generation: str) -> str:
    return f"{CONTROL}.{generation}."


def new_generation() -> str:
    return secrets.token_hex(7)


def check_format(format: int) -> None:
    if format > FORMAT:
        raise StorageError(
            f"This store has format {format}, and this release reads up to format {FORMAT}. "
            "Upgrade llm-tiered-memory. The store was not changed."
        )


class Control:
    """Rows are only added, and the first to add an id wins, so a late or repeated request undoes nothing."""

    def __init__(self, connection: Connection, name: str = CONTROL) -> None:
        self.table, self._place = Table(connection, name), connection.name
        self._marks: dict[str, EmbedderMark] = {}

    def format(self) -> int | None:
        return next((int(row.fields["format"]) for row in self.table.get([FORMAT_ROW])), None)

    def create(self, manifest: Manifest) -> None:
        self.table.create()
        format = Row(FORMAT_ROW, {"format": FORMAT, "kind": _MANIFESTS}, vector=_NO_VECTOR)
        self.table.add_at_once([_manifest_row(manifest), format])

    def read(self, namespace_key: str = "") -> tuple[Manifest, int]:
        """The latest manifest, and how often the namespace has been cleared."""
        rows = self.table.scan({"kind": {"$in": [_MANIFESTS, namespace_key]}}, fields=True)
        check_format(max((row.fields.get("format", 0) for row in rows), default=0))
        states = [json.loads(row.fields["manifest"]) for row in rows if "manifest" in row.fields]
        if not states:
            raise StorageError(f"The store at {self._place} is gone. Open it again.")
        state = max(states, key=lambda state: state["number"])
        clears = sum(row.fields["kind"] == namespace_key for row in rows)
        return Manifest(**state | {"unfinished": tuple(state["unfinished"])}), clears

    def follow(self, manifest: Manifest, **changes: Any) -> Manifest:
        """Replace `manifest`, unless another worker already has. Returns the latest one."""
        self.table.add_at_once([_manifest_row(replace(manifest, number=manifest.number + 1, **changes))])
        latest = self.read()[0]
        self.table.delete([f"manifest.{manifest.number}"])  # to win its number again is harmless
        return latest

    def add(self, kind: str, id: str, **fields: Any) -> None:
        self.table.add_at_once([Row(id, {"kind": kind, **fields}, vector=_NO_VECTOR)])

    def embedder(self, generation: str, first: EmbedderMark | None = None) -> EmbedderMark | None:
        """The embedder on record. If there is none yet, `first` is recorded."""
        if generation not in self._marks:
            id = f"embedder.{generation}"
            if not (rows := self.table.get([id], texts=True)) and first is not None:
                text = base64.b64encode(first.fingerprint.astype("<f2").tobytes()).decode()
                self.table.add_at_once([Row(id, {"name": first.name}, text, _NO_VECTOR)])
                rows = self.table.get([id], texts=True)
            for row in rows:
                fingerprint = np.frombuffer(base64.b64decode(row.text or ""), "<f2").astype(np.float32)
                self._marks[generation] = EmbedderMark(row.fields["name"], fingerprint)
        return self._marks.get(generation)


def _manifest_row(manifest: Manifest) -> Row:
    fields = {"kind": _MANIFESTS, "manifest": json.dumps(asdict(manifest))}
    return Row(f"manifest.{manifest.number}", fields, vector=_NO_VECTOR)
