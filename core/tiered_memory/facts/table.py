"""Facts with their vectors, in a table that never changes and is cheap to copy with a change."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Entry, Span, Vectors, digest
from tiered_memory.facts.classifiers import Classifiers

_MERGED = 256  # segments smaller than this are always joined, so most tables have one
_LARGE = 2_048  # a larger segment keeps a byte for each number, and is searched by facet first
_SHORTLIST = 256
_FACT_BYTES = 350


def fact_id(entry_id: str, words: str) -> str:
    return digest("fact", entry_id, words)


@dataclass(frozen=True, slots=True, eq=False)
class Known:
    """A statement that was noticed in a turn, or a whole memory that the application stored."""

    id: str
    entry: Entry  # its source, without vectors, and perhaps with an old count of uses
    span: Span
    kind: str
    confidence: float
    noticed: bool
    notes: dict[object, object] = field(
        default_factory=dict, repr=False
    )  # what was worked out from its words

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
    def order(self) -> tuple[int, int, int]:
        return self.at, self.entry.seq, self.span[0]


class Found(NamedTuple):
    facts: list[Known]
    vectors: Vectors
    cosines: Vectors
    overlaps: Vectors  # of their facets with those sought, from 0 to 1


class _Segment:
    def __init__(self, facts: Sequence[Known], vectors: Vectors) -> None:
        self.facts = facts
        self.rows: dict[str, int] = {fact.id: row for row, fact in enumerate(facts)}
        self.sources: dict[str, list[int]] = {}  # the rows of each turn. A memory's id is its fact's.
        for row, fact in enumerate(facts):
            if fact.noticed:
                self.sources.setdefault(fact.entry.id, []).append(row)
        self.times = np.array([fact.at for fact in facts], np.int64)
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

    def search(
        self, vector: Vectors, facets: Vectors, models: Classifiers, limit: int, since: int | None = None
    ) -> Found:
        """The facts nearest in meaning and in facets, best first, from a time on if one is given."""
        facts: list[Known] = []
        columns = []
        for segment, live in self._parts:
            rows = np.flatnonzero(live if since is None else live & (segment.times >= since))
            if segment.is_large and not facets.any():
                rows = rows[-_SHORTLIST:]
            elif segment.is_large and len(rows) > _SHORTLIST:
                main = np.argsort(facets)[-3:]
                rough = (facets[main] @ segment.facets(models)[main])[rows]
                rows = rows[np.argpartition(-rough, _SHORTLIST)[:_SHORTLIST]]
            if segment.is_large:
                cosines, overlaps = segment.vectors(rows) @ vector, facets @ segment.facets(models)[:, rows]
            else:
                cosines, overlaps = (segment.stored @ vector)[rows], (facets @ segment.facets(models))[rows]
            best = np.argsort(-cosines - overlaps, kind="stable")[:limit]
            facts += map(segment.facts.__getitem__, rows[best].tolist())
            columns.append((segment.vectors(rows[best]), cosines[best], overlaps[best]))
        if len(columns) == 1:
            return Found(facts, *columns[0])
        if not columns:
            return Found([], np.empty((0, len(vector)), np.float32), *np.empty((2, 0), np.float32))
        vectors, cosines, overlaps = map(np.concatenate, zip(*columns, strict=True))
        best = np.argsort(-cosines - overlaps, kind="stable")[:limit]
        return Found([facts[row] for row in best.tolist()], vectors[best], cosines[best], overlaps[best])

    def _find(self, id: str) -> tuple[_Segment, int] | None:
        for segment, live in self._parts:
            if (row := segment.rows.get(id)) is not None and live[row]:
                return segment, row
        return None
