"""What a store records about itself: its format, its layout and its embedder."""

import base64
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from tiered_memory.entry import Address, Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store.table import Row, Table

FORMAT: Final = 1
CONTROL: Final = "tiered-memory"  # the collection for everything that is not a memory
MANIFEST: Final = "manifest"
NO_VECTOR: Final = np.zeros(1, np.float32)  # Chroma wants one on every row


@dataclass(frozen=True)
class Manifest:
    """Memories live in one generation of collections. Compacting or re-embedding fills the next."""

    shards: int | None
    generation: str
    next_generation: str | None = None
    frozen: bool = False

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Manifest":
        check_format(fields["format"])
        return cls(fields["shards"] or None, fields["generation"], fields.get("next"), "frozen" in fields)

    @property
    def prefix(self) -> str:
        return f"{CONTROL}.{self.generation}."

    def collection(self, address: Address) -> str:
        return self.prefix + (str(int(address.key, 16) % self.shards) if self.shards else address.key)


@dataclass(frozen=True)
class EmbedderMark:
    name: str
    fingerprint: Vectors


def check_format(format: int) -> None:
    if format > FORMAT:
        raise StorageError(
            f"This store has format {format}, and this release reads up to format {FORMAT}. "
            "Upgrade llm-tiered-memory. The store was not changed."
        )


def read_manifest(control: Table) -> Manifest | None:
    return next((Manifest.parse(row.fields or {}) for row in control.get([MANIFEST])), None)


def create_manifest(control: Table, shards: int | None, generation: str) -> None:
    """Of several processes that do this at once, the first wins."""
    fields = {"format": FORMAT, "shards": shards or 0, "generation": generation}
    control.add([Row(MANIFEST, fields, vector=NO_VECTOR)])


def save_manifest(control: Table, manifest: Manifest) -> None:
    control.update([Row(MANIFEST, {"generation": manifest.generation, "next": manifest.next_generation})])


def read_mark(control: Table, generation: str) -> EmbedderMark | None:
    for row in control.get([f"embedder.{generation}"], texts=True):
        assert row.fields is not None and row.text is not None
        fingerprint = np.frombuffer(base64.b64decode(row.text), "<f2").astype(np.float32)
        return EmbedderMark(row.fields["name"], fingerprint)
    return None


def create_mark(control: Table, generation: str, mark: EmbedderMark) -> None:
    """Of several processes that do this at once, the first wins."""
    fingerprint = base64.b64encode(mark.fingerprint.astype("<f2").tobytes()).decode()
    control.add([Row(f"embedder.{generation}", {"name": mark.name}, fingerprint, NO_VECTOR)])
