"""What the benchmarks share: the data folder, an embedder that remembers, and markdown tables."""

import argparse
import importlib
import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.models.embedder import DEFAULT_MODEL, as_embedder

Item = dict[str, Any]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a peer may import onnxruntime before we do


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--shared", type=Shared, default="../shared", help="the folder that holds data/ and tools/"
    )
    return options


class Shared:
    """The evaluation data, its scorer and the peers' drivers. Their licences keep them out of the project."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        if not (self.folder / "tools" / "score.py").is_file():
            raise argparse.ArgumentTypeError(f"{folder} has no tools/score.py")
        sys.path.append(str(self.folder / "tools"))

    def tool(self, name: str) -> ModuleType:
        return importlib.import_module(name)

    def scopes(self, name: str) -> list[dict[str, Any]]:
        scopes: list[dict[str, Any]] = self.tool("score").load(self.folder / "data" / f"{name}.jsonl.gz")
        return scopes

    def off_topic(self) -> list[str]:
        return (self.folder / "data" / "off_topic.txt").read_text(encoding="utf-8").splitlines()

    def turns(self, count: int) -> list[Item]:
        """Distinct chat turns: LoCoMo's, and then the short ones of LongMemEval."""
        found: dict[str, Item] = {}
        for name in ("locomo", "longmemeval"):
            for scope in self.scopes(name) if len(found) < count else ():
                for item in scope["items"]:
                    if item["text"].strip() and len(item["text"].encode()) <= 450:
                        names = {field: f"{scope['scope']}/{item[field]}" for field in ("id", "session")}
                        found.setdefault(item["text"], item | names)
        return list(found.values())[:count]

    def questions(self) -> list[str]:
        """LoCoMo's questions, in the order of the conversations that `turns` starts with."""
        return list(dict.fromkeys(q["q"] for scope in self.scopes("locomo") for q in scope["questions"]))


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
