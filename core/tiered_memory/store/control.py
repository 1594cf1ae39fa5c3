"""The control collection: a store's format, its manifest and its embedder. No ordinary turn reads it."""

import base64
import json
import secrets
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Final, NamedTuple

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store.connection import Connection
from tiered_memory.store.ledger import new_token
from tiered_memory.store.table import TEXTS, Row, Table

FORMAT: Final = 3
CONTROL: Final = "tiered-memory"
FORMAT_ROW: Final = "manifest"  # every release looks for the format under this id
# Chroma wants a vector on every row. Format 1 used one of size 1, so its workers cannot write here.
_NO_VECTOR: Final = np.zeros(2, np.float32)
POLL: Final = 0.05  # seconds between two looks at what we wait for
_MANIFESTS: Final = "manifests"


@dataclass(frozen=True)
class Manifest:
    """Memories live in one generation of collections. A rebuild copies them to the next, and switches."""

    number: int
    shards: int | None
    generation: str
    format: int = FORMAT  # of the generation, which lags behind the store's during a migration
    frozen: float = 0  # seconds that a rebuild has asked for, to copy the last changes and switch
    unfinished: tuple[str, ...] = ()  # generations that rebuilds have begun
    inherited: bool = False  # whether its vectors are an earlier release's, and nobody has checked them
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

    manifest: Manifest  # the latest that we have read

    def __init__(self, connection: Connection, name: str = CONTROL) -> None:
        self.table, self._connection = Table(connection, name), connection
        self.clears: Counter[str] = Counter()  # of each namespace, by its key
        self._marks: dict[str, EmbedderMark] = {}
        self._lock = threading.Lock()

    def format(self) -> int | None:
        return next((int(row.fields["format"]) for row in self.table.get([FORMAT_ROW])), None)

    def create(self, manifest: Manifest) -> None:
        self.table.create()
        format = Row(FORMAT_ROW, {"format": FORMAT, "kind": _MANIFESTS}, vector=_NO_VECTOR)
        self.table.add([_manifest_row(manifest), format])

    def read(self, namespace_key: str = "") -> Manifest:
        """Bring the manifest up to date, and the namespace's count of clears."""
        rows = self.table.find({"kind": {"$in": [_MANIFESTS, f"clears.{namespace_key}"]}}).rows
        check_format(max((row.fields.get("format", 0) for row in rows), default=0))
        if not (manifests := [_manifest(row) for row in rows if "manifest" in row.fields]):
            raise StorageError(f"The store at {self._connection.name} is gone. Open it again.")
        with self._lock:
            if (known := vars(self).get("manifest")) and known.store == manifests[0].store:
                manifests.append(known)
            self.manifest = max(manifests, key=lambda manifest: manifest.number)
            self.clears |= Counter({namespace_key: max(row.fields.get("clears", 0) for row in rows)})
            return self.manifest

    def latest(self) -> Manifest:
        return self.read() if self._connection.shared else self.manifest

    def thawed(self, *, fresh: bool = True) -> Manifest:
        """Wait out a freeze. One that outlasts what it asked for is ended, since its process may be dead."""
        manifest, since = self.latest() if fresh else self.manifest, time.monotonic()
        while manifest.frozen:
            time.sleep(POLL)
            if (latest := self.latest()) != manifest:
                manifest, since = latest, time.monotonic()
            elif time.monotonic() - since > manifest.frozen:
                self.follow(manifest, frozen=0)
        return manifest

    def follow(self, manifest: Manifest, **changes: Any) -> Manifest:
        """Replace `manifest`, unless another worker already has. Returns the latest one."""
        self.table.add([_manifest_row(replace(manifest, number=manifest.number + 1, **changes))])
        self._prune("manifest", manifest.number)
        return self.read()

    def count_clear(self, namespace_key: str) -> None:
        self.read(namespace_key)
        kind, clears = f"clears.{namespace_key}", self.clears[namespace_key] + 1
        self.add(kind, f"{kind}.{clears}", clears=clears)
        self._prune(kind, clears - 1)
        self.read(namespace_key)

    def add(self, kind: str, id: str, **fields: Any) -> None:
        self.table.add([Row(id, {"kind": kind, **fields}, vector=_NO_VECTOR)])

    def embedder(self, generation: str, first: EmbedderMark | None = None) -> EmbedderMark | None:
        """The embedder on record. If there is none yet, `first` is recorded."""
        if generation not in self._marks:
            id = f"embedder.{generation}"
            if not (rows := self.table.get([id], TEXTS)) and first is not None:
                text = base64.b64encode(first.fingerprint.astype("<f2").tobytes()).decode()
                self.table.add([Row(id, {"name": first.name}, text, _NO_VECTOR)])
                rows = self.table.get([id], TEXTS)
            for row in rows:
                fingerprint = np.frombuffer(base64.b64decode(row.text or ""), "<f2").astype(np.float32)
                self._marks[generation] = EmbedderMark(row.fields["name"], fingerprint)
        return self._marks.get(generation)

    def _prune(self, name: str, last: int) -> None:
        """To win a number again is harmless. Earlier ones go too, in case a late request has done so."""
        self.table.delete([f"{name}.{number}" for number in range(max(last - 8, 0), last + 1)])


def _manifest(row: Row) -> Manifest:
    state = json.loads(row.fields["manifest"])
    if "task" in state:  # as format 2 wrote it
        state["format"] = 1 if state.pop("task") == "migrate" else 2
    return Manifest(**state | {"unfinished": tuple(state["unfinished"])})


def _manifest_row(manifest: Manifest) -> Row:
    fields = {"kind": _MANIFESTS, "manifest": json.dumps(asdict(manifest))}
    return Row(f"manifest.{manifest.number}", fields, vector=_NO_VECTOR)
