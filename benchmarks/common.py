"""What the benchmarks share: an embedder that remembers, and markdown tables."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.models.embedder import DEFAULT_MODEL, as_embedder

Item = dict[str, Any]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a peer may import onnxruntime before we do


class CachedEmbedder:
    """Keeps vectors on disk, so that every system and every run pays for them once."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self.model_name = model
        self.live = as_embedder(model)
        folder = Path(tempfile.gettempdir(), "tiered-memory-benchmarks")
        folder.mkdir(exist_ok=True)
        self._cache = sqlite3.connect(folder / f"{model.replace('/', '--')}.db", 60, check_same_thread=False)
        self._cache.execute("pragma journal_mode = wal")
        self._cache.execute("pragma synchronous = off")
        self._cache.execute("create table if not exists v (t text primary key, v blob)")
        self.caching = True  # off while anything is being timed

    def __call__(self, texts: Sequence[str]) -> Vectors:
        return (
            np.array([self._cached(text) for text in texts]) if self.caching else self.live.documents(texts)
        )

    def embed_documents(self, texts: list[str]) -> Vectors:
        return self(texts)

    def embed_query(self, text: str) -> Vectors:
        return self._cached(text, is_query=True) if self.caching else self.live.query(text)

    def _cached(self, text: str, *, is_query: bool = False) -> Vectors:
        key = f"query\0{text}" if is_query else text
        if row := self._cache.execute("select v from v where t = ?", (key,)).fetchone():
            return np.frombuffer(row[0], np.float32)
        vector: Vectors = self.live.query(text) if is_query else self.live.documents([text])[0]
        with self._cache:
            self._cache.execute("insert or ignore into v values (?, ?)", (key, vector.tobytes()))
        return vector


def notes(items: Iterable[Item]) -> list[Item]:
    """Items as arguments of `remember`."""
    return [
        {name: value for name, value in item.items() if value is not None and name != "id"} for item in items
    ]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
