"""Facts with their vectors, in a table that never changes and is cheap to copy with a change."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Entry, Span, Vectors, digest
from tiered_memory.facts import changes
from tiered_memory.facts.classifiers import Classifiers
from tiered_memory.facts.requests import Request
from tiered_memory.facts.sentences import LONGEST
from tiered_memory.threads import once

_MERGED = 256  # segments smaller than this are always joined, so most tables have one
_LARGE = 2_048  # a larger segment keeps a byte for each number, and is searched by facet first
_SHORTLIST, _MAIN_FACETS = 256, 5
_FACT_BYTES = 350


def fact_id(entry_id: str, words: str) -> str:
    return digest("fact", entry_id, words)


@dataclass(eq=False)
class Known:
    """A statement that was noticed in a turn, or a whole memory that the application stored."""

    id: str
    entry: Entry  # its source, without vectors, and perhaps with an old count of uses
    span: Span
    kind: str
    confidence: float
    noticed: bool

    @property
    def text(self) -> str:
        return self.entry.text[self.span[0] : self.span[1]]

    @property
    def at(self) -> int:
        return self.entry.at if self.noticed else max(self.entry.at, self.entry.valid_from)

    @property
    def speaker(self) -> str | None:
        return self.entry.speaker

    @property
    def opening(self) -> str:
        """As much of it as is read for signs of a change."""
        return self.text[:LONGEST]

    @once
    def order(self) -> tuple[int, int, int]:
        return self.at, self.entry.seq, self.span[0]

    @once
    def claim(self) -> changes.Claim:
        return changes.claim(self.opening)

    @once
    def is_change(self) -> dict[Classifiers, float]:
        """Where each embedder's models note how likely it is to tell of a change."""
        return {}


class Found(NamedTuple):
    facts: list[Known]
    vectors: Vectors
    cosines: Vectors
    facets: Vectors

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        if len(parts) == 1:
            return parts[0]
        facts, *arrays = zip(*parts, strict=True)
        return cls(list(chain.from_iterable(facts)), *map(np.concatenate, arrays))

    def only(self, rows: Sequence[int]) -> "Found":
        return Found([self.facts[row] for row in rows], *(array.take(rows, 0) for array in self[1:]))


class _Segment:
    def __init__(self, facts: Sequence[Known], vectors: Vectors) -> None:
        self.facts = facts
        self.rows: dict[str, int] = {fact.id: row for row, fact in enumerate(facts)}
        self.sources: dict[str, list[int]] = {}  # the rows of each turn. A memory's id is its fact's.
        for row, fact in enumerate(facts):
            if fact.noticed:
                self.sources.setdefault(fact.entry.id, []).append(row)
        self.is_large = len(facts) > _LARGE
        self.stored: NDArray[np.float32 | np.int8] = vectors
        if self.is_large:
            self.stored = np.empty(vectors.shape, np.int8)
            self._scales = np.empty((len(vectors), 1), np.float32)
            for part in self._parts():
                tops = np.abs(vectors[part]).max(1, keepdims=True) + np.float32(1e-20)
                self.stored[part] = np.rint(vectors[part] * (127 / tops))
                self._scales[part] = tops / 127
        self._facets: tuple[Classifiers, Vectors] | None = None

    def rows_from(self, entry_id: str) -> Sequence[int]:
        if self.sources:
            return self.sources.get(entry_id, ())
        return (self.rows[entry_id],) if entry_id in self.rows else ()

    def vectors(self, rows: slice | NDArray[np.intp]) -> Vectors:
        vectors = self.stored[rows].astype(np.float32, copy=False)
        if self.is_large:
            vectors *= self._scales[rows]
        return vectors

    def facets(self, models: Classifiers) -> Vectors:
        """A row for each facet. Worked out on first use, since the models may have to be fitted."""
        held = self._facets
        if held is None or held[0] is not models:
            parts = [models.facets(self.vectors(part)) for part in self._parts()]
            held = self._facets = models, np.ascontiguousarray(np.concatenate(parts).T)
        return held[1]

    def search(self, live: NDArray[np.bool_], request: Request, models: Classifiers, limit: int) -> Found:
        rows, facets = live.nonzero()[0], self.facets(models)
        if not self.is_large:
            cosines = self.stored.dot(request.vector)[rows]
            nearness = cosines + request.facets.dot(facets)[rows]
        else:
            main = request.facets.argsort()[-_MAIN_FACETS:]
            if len(rows) > _SHORTLIST and request.facets.any():
                rough = request.facets[main].dot(facets[main])[rows]
                rows = rows[rough.argpartition(-_SHORTLIST)[-_SHORTLIST:]]
            rows = rows[-_SHORTLIST:]
            cosines = self.vectors(rows).dot(request.vector)
            nearness = cosines + request.facets[main].dot(facets[main[:, None], rows])
        best = (-nearness).argsort(kind="stable")[:limit]
        rows = rows[best]
        facts = [self.facts[row] for row in rows.tolist()]
        return Found(facts, self.vectors(rows), cosines[best], facets.take(rows, 1).T)

    def _parts(self) -> list[slice]:
        return [slice(start, start + _LARGE) for start in range(0, len(self.facts), _LARGE)]


class Table:
    """A few segments, each under half the size of the one before, and which of their rows are left."""

    def __init__(self, parts: Sequence[tuple[_Segment, NDArray[np.bool_]]] = ()) -> None:
        self._parts = parts

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __iter__(self) -> Iterator[Known]:
        for segment, live in self._parts:
            yield from map(segment.facts.__getitem__, np.flatnonzero(live).tolist())

    @property
    def nbytes(self) -> int:
        return sum(segment.stored.nbytes + len(live) * 2 * _FACT_BYTES for segment, live in self._parts)

    def get(self, id: str) -> Known | None:
        found = self._find(id)
        return found[0].facts[found[1]] if found else None

    def within(self, entry_id: str) -> list[Known]:
        return [
            segment.facts[row]
            for segment, live in self._parts
            for row in segment.rows_from(entry_id)
            if live[row]
        ]

    def vector(self, id: str) -> Vectors | None:
        found = self._find(id)
        return found[0].vectors(slice(found[1], found[1] + 1))[0] if found else None

    def changed(self, facts: Sequence[Known], vectors: Sequence[Vectors], gone: Collection[str]) -> "Table":
        """With these facts, and without those from the memories whose ids are `gone`."""
        if not facts and not any(map(self.within, gone)):
            return self
        parts = []
        for segment, live in self._parts:
            if rows := [row for id in gone for row in segment.rows_from(id)]:
                live = live.copy()
                live[rows] = False
            parts.append((segment, live))
        # A segment that is half empty is rewritten, so that forgotten words do not linger for long.
        sparse = [
            i
            for i, (_, live) in enumerate(parts)
            if not live.all() and (len(live) <= _LARGE or live.mean() < 0.5)
        ]
        facts, blocks = list(facts), [np.array(vectors, np.float32)] if facts else []
        while parts and (
            (sparse and len(parts) > sparse[0])
            or (facts and len(parts[-1][1]) < max(2 * len(facts), _MERGED))
        ):
            segment, live = parts.pop()
            kept = np.flatnonzero(live)
            facts[:0] = map(segment.facts.__getitem__, kept.tolist())
            blocks.insert(0, segment.vectors(kept))
        if facts:
            vectors_ = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
            parts.append((_Segment(facts, vectors_), np.ones(len(facts), np.bool_)))
        return Table(parts)

    def search(self, request: Request, models: Classifiers, limit: int) -> Found:
        """The facts nearest in meaning and in facets, best first. The table must not be empty."""
        found = Found.joined([segment.search(live, request, models, limit) for segment, live in self._parts])
        if len(self._parts) == 1:
            return found
        nearness = found.cosines + found.facets.dot(request.facets)
        return found.only((-nearness).argsort(kind="stable")[:limit].tolist())

    def _find(self, id: str) -> tuple[_Segment, int] | None:
        for segment, live in self._parts:
            if (row := segment.rows.get(id)) is not None and live[row]:
                return segment, row
        return None
