"""Giving entries what only a model can: the vectors of their passages, and their noticed statements."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np
from tqdm import tqdm

from tiered_memory.entry import Entry, Span, Statement, Vectors
from tiered_memory.facts import noticing
from tiered_memory.models.embedder import Embedder
from tiered_memory.text.passages import passage_texts, split
from tiered_memory.threads import pacer, unforked

_STEP: Final = 96

_Noticed: TypeAlias = tuple[tuple[Statement, ...] | None, Vectors | None]


class Vectorizer:
    """Lives for one call, and asks the model about each text once, however often the call is planned."""

    def __init__(self, embedder: Embedder, *, notices: bool) -> None:
        self.embedder, self._notices = embedder, notices
        self._spans: dict[str, tuple[Span, ...]] = {}
        self._vectors: dict[str, Vectors] = {}
        self._noticed: dict[tuple[object, ...], _Noticed] = {}

    def prepare(self, said: Iterable[tuple[str, str | None]], *, progress: bool = False) -> None:
        """Embed ahead of time, in full batches. `said` is pairs of a text and its speaker."""
        passages = (passage_texts(text, speaker, self._split(text)) for text, speaker in pacer.paced(said))
        self._embed([passage for own in passages for passage in own], progress)

    @unforked
    def completed(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries with their vectors and statements. What they already have is kept."""
        passages = [
            passage_texts(entry.text, entry.speaker, self._spans_of(entry)) if entry.vectors is None else []
            for entry in pacer.paced(entries)
        ]
        self._embed([passage for own in passages for passage in own])
        entries = [
            replace(
                entry, spans=self._spans_of(entry), vectors=np.array([self._vectors[text] for text in own])
            )
            if own
            else entry
            for entry, own in pacer.paced(zip(entries, passages, strict=True))
        ]
        return self._with_statements(entries) if self._notices else entries

    def afresh(self, entries: Sequence[Entry]) -> list[Entry]:
        """The same, for entries whose vectors another embedder made."""
        return self.completed(
            [replace(entry, vectors=None, statements=None, statement_vectors=None) for entry in entries]
        )

    def _with_statements(self, entries: list[Entry]) -> list[Entry]:
        new = {_said(e): e for e in entries if e.statements is None and _said(e) not in self._noticed}
        pending = list(new.values())
        for start in pacer.paced(range(0, len(pending), _STEP)):
            for entry in noticing.notice(pending[start : start + _STEP], self.embedder):
                self._noticed[_said(entry)] = entry.statements, entry.statement_vectors
        return [
            self._noticed_in(entry) if entry.statements is None else entry for entry in pacer.paced(entries)
        ]

    def _noticed_in(self, entry: Entry) -> Entry:
        statements, vectors = self._noticed[_said(entry)]
        return replace(entry, statements=statements, statement_vectors=vectors)

    def _spans_of(self, entry: Entry) -> tuple[Span, ...]:
        return entry.spans or self._split(entry.text)

    def _split(self, text: str) -> tuple[Span, ...]:
        if text not in self._spans:
            self._spans[text] = split(text)
        return self._spans[text]

    def _embed(self, passages: list[str], progress: bool = False) -> None:
        new = [passage for passage in dict.fromkeys(passages) if passage not in self._vectors]
        steps = [new[start : start + _STEP] for start in range(0, len(new), _STEP)]
        for step in pacer.paced(tqdm(steps, desc="Embedding", unit="batch") if progress else steps):
            self._vectors.update(zip(step, self.embedder.documents(step), strict=True))


def _said(entry: Entry) -> tuple[object, ...]:
    """All that decides an entry's statements."""
    return entry.text, entry.speaker, entry.role, entry.by_model, entry.tier
