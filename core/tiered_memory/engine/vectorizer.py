"""Giving entries their passages and vectors."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from tiered_memory.entry import Entry, Span, Vectors
from tiered_memory.models.embedder import Embedder
from tiered_memory.recall.passages import passage_texts, split

_STEP = 96


class Vectorizer:
    """Lives for one call. What `prepare` embeds beforehand need not be embedded while a lock is held."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._spans: dict[str, tuple[Span, ...]] = {}
        self._vectors: dict[str, Vectors] = {}

    def prepare(self, said: Iterable[tuple[str, str | None]], *, progress: bool = False) -> None:
        """`said` is pairs of a text and its speaker."""
        self._embed(
            [p for text, speaker in said for p in passage_texts(text, speaker, self._split(text))], progress
        )

    def embedded(self, entries: list[Entry]) -> list[Entry]:
        spans = [entry.spans or self._split(entry.text) for entry in entries]
        passages = [
            passage_texts(entry.text, entry.speaker, own) for entry, own in zip(entries, spans, strict=True)
        ]
        self._embed([passage for own in passages for passage in own])
        return [
            replace(entry, spans=own, vectors=np.array([self._vectors[text] for text in texts]))
            for entry, own, texts in zip(entries, spans, passages, strict=True)
        ]

    def _split(self, text: str) -> tuple[Span, ...]:
        if text not in self._spans:
            self._spans[text] = split(text)
        return self._spans[text]

    def _embed(self, passages: list[str], progress: bool = False) -> None:
        new = [passage for passage in dict.fromkeys(passages) if passage not in self._vectors]
        steps = [new[start : start + _STEP] for start in range(0, len(new), _STEP)]
        for step in tqdm(steps, desc="Embedding", unit="batch") if progress else steps:
            self._vectors.update(zip(step, self._embedder.documents(step), strict=True))
