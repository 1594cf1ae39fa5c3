"""Giving entries the vectors of their passages and facts, and keeping what the reader said of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Final, cast

import numpy as np
from tqdm import tqdm

from tiered_memory.entry import Entry, Mention, Span, Vectors, voice_of
from tiered_memory.models.embedder import DEFAULT_MODEL, Embedder
from tiered_memory.notes import Note
from tiered_memory.profile.known import Telling
from tiered_memory.reading.checked import CheckedReader
from tiered_memory.reading.reader import Reader
from tiered_memory.text.passages import passage_texts, split
from tiered_memory.text.quoting import body_start
from tiered_memory.threads import pacer

_STEP: Final = 96


def reads_notes(embedder: Embedder, reader: CheckedReader) -> bool:
    """A program with its own embedder must need no download until it reads a chat."""
    return embedder.name == DEFAULT_MODEL or not reader.is_ours


class Vectorizer:
    """Lives for one call, and asks the models about each text once, however often the call is planned."""

    def __init__(self, embedder: Embedder, reader: CheckedReader) -> None:
        self.embedder, self.reads_notes = embedder, reads_notes(embedder, reader)
        answers = {name: cache(getattr(reader, name)) for name in ("read", "compare", "subjects")}
        self.reader = cast(Reader, SimpleNamespace(**answers))
        self._split = cache(_split)
        self._vectors: dict[str, Vectors] = {}

    def prepare(self, notes: Iterable[Note], *, progress: bool = False) -> None:
        """Embed ahead of time, in full batches."""
        passages, openings = [], set()
        for note in pacer.paced(notes):
            passages += (own := passage_texts(note.text, note.speaker, self._split(note.text, note.speaker)))
            openings.update(own[: note.speaker is None and self.embedder.name == DEFAULT_MODEL])
        steps = self._steps(passages)
        for step in pacer.paced(tqdm(steps, desc="Embedding", unit="batch") if progress else steps):
            self._embed(step)
            for opening in openings.intersection(step):  # now, while the base model still has its pass
                self.reader.subjects(opening)

    def vector(self, entry: Entry, mention: Mention) -> Vectors:
        text = self._texts(replace(entry, mentions=(mention,)))[-1 if mention.noticed else 0]
        self._embed([text])
        return self._vectors[text]

    def completed(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries with a vector for each part. Those that they already have are kept."""
        held = [() if entry.vectors is None else entry.vectors for entry in entries]
        lacking = [self._texts(e)[len(own) :] for e, own in pacer.paced(zip(entries, held, strict=True))]
        self._embed([text for texts in lacking for text in texts])

        def whole(entry: Entry, own: Iterable[Vectors], texts: list[str]) -> Entry:
            vectors = [*own, *map(self._vectors.__getitem__, texts)] if texts else None
            return replace(entry, spans=self._spans(entry), vectors=np.array(vectors)) if texts else entry

        return list(pacer.paced(map(whole, entries, held, lacking)))

    def afresh(self, entries: Sequence[Entry]) -> list[Entry]:
        """The same, for entries whose vectors another embedder made."""
        return self.completed([replace(entry, vectors=None) for entry in entries])

    def _spans(self, entry: Entry) -> tuple[Span, ...]:
        return entry.spans or self._split(entry.text, entry.speaker)

    def _texts(self, entry: Entry) -> list[str]:
        texts = passage_texts(entry.text, entry.speaker, self._spans(entry))
        for fact in (Telling(entry, mention).text for mention in entry.mentions or () if mention.noticed):
            texts += passage_texts(fact, entry.speaker, [(0, len(fact))])
        return texts

    def _steps(self, texts: list[str]) -> list[list[str]]:
        new = [text for text in dict.fromkeys(texts) if text not in self._vectors]
        return [new[start : start + _STEP] for start in range(0, len(new), _STEP)]

    def _embed(self, texts: list[str]) -> None:
        for step in pacer.paced(self._steps(texts)):
            self._vectors.update(zip(step, self.embedder.documents(step), strict=True))


def _split(text: str, speaker: str | None) -> tuple[Span, ...]:
    """A host's header would make all of a user's messages alike, so it is a passage of its own."""
    return split(text, body_start(text) if voice_of(speaker) == "user" else 0)
