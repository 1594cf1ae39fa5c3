"""One scope's memories in RAM, as the arrays that ranking reads. An index never changes."""

import copy
import sys
import threading
from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import FOREVER, Entry, Mention, Span, Vectors
from tiered_memory.filters import Filter
from tiered_memory.profile.known import is_note
from tiered_memory.reading.subjects import PRIVATE, SUBJECTS
from tiered_memory.recall.postings import Postings
from tiered_memory.recall.priors import use
from tiered_memory.records import Tier
from tiered_memory.text.dates import DAY
from tiered_memory.text.passages import is_name
from tiered_memory.text.terms import QUESTION_MARKS, words
from tiered_memory.threads import once

Key: TypeAlias = tuple[str, int]
Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = NDArray[np.intp]

NONE = -1  # no row, or no group
_TIERS = {tier: code for code, tier in enumerate(Tier)}
_SUBJECTS = {subject: code for code, subject in enumerate(SUBJECTS)}
_IS_PRIVATE = np.array([subject in PRIVATE for subject in SUBJECTS], np.float32)
_NO_SUBJECT = "other", 0.0
_NEAR_THE_END = 120  # characters, within which a question is one that the next turn answers
_EMPTY_BYTES = 6_000
_ENTRY_BYTES = 800  # an Entry with its numbers and short strings, and its place in our lists and dicts
_ROW_BYTES = 300  # its span and its line's cost
_GROUP_BYTES = 200
_MENTION_BYTES = 600


class Columns(NamedTuple):
    """What is known of each row. Most of it is known of the row's memory, and repeated for each part."""

    at: Numbers
    valid_from: Numbers
    until: Numbers  # when a newer version displaced it
    seq: Numbers
    tier: Numbers
    speaker: Numbers  # if they have a name
    thread: Numbers  # what it was told along with: its session, or failing that its day
    live: Mask  # not removed
    withheld: Mask
    pinned: Mask
    turn: Mask
    assistant: Mask
    asks: Mask
    ends_asking: Mask
    importance: Vectors
    use: Vectors
    part: Numbers  # which of its memory's parts it is
    holder: Numbers  # and which of its passages holds it
    size: Numbers  # in UTF-8 bytes
    ended_at: Numbers  # when some of its words ceased to hold
    over_at: Numbers  # when a temporary fact in it runs out
    noticed: Mask  # a statement within a passage, and not a passage
    fact: Mask  # a noticed fact, or the start of a note
    confidence: Vectors  # that it is a noticed fact, or holds one
    subjects: Numbers  # a fact's likeliest two
    chances: Vectors  # and the chance of each
    private: Vectors  # the chance that its subject is a private one
    previous: Numbers  # the last row of the turn before it
    next: Numbers  # the first row of the turn after it
    place: Numbers  # how many turns of its conversation came before it


_OF_MEMORY = (*[np.int64] * 7, *[np.bool_] * 7, np.float32, np.float32)
_OF_PART = (*[np.int64] * 5, np.bool_, np.bool_, np.float32, np.int64, np.float32)
_DERIVED = np.float32, np.int64, np.int64, np.int64
_NO_COLUMNS = Columns._make(
    np.zeros((0, 2) if name in ("subjects", "chances") else 0, kind)
    for name, kind in zip(Columns._fields, _OF_MEMORY + _OF_PART + _DERIVED, strict=True)
)


class _Matrix:
    """Vectors with room to grow. Indexes share one, and each reads only the rows that it had."""

    def __init__(self, vectors: Vectors, used: int) -> None:
        self.vectors, self._used, self._lock = vectors, used, threading.Lock()

    def extended(self, rows: int, more: Vectors) -> "_Matrix":
        """The first `rows` and then `more`. Only the first index to ask may write into the spare room."""
        size = rows + len(more)
        with self._lock:
            if rows == self._used and size <= len(self.vectors):
                self.vectors[rows:size], self._used = more, size
                return self
        if not rows:
            return _Matrix(more, size)
        grown = np.empty((size + size // 4, more.shape[1]), np.float32)
        grown[:rows], grown[rows:size] = self.vectors[:rows], more
        return _Matrix(grown, size)


class ScopeIndex:
    """Each part of each version of a memory has a row. A version's rows are adjacent."""

    def __init__(self) -> None:
        self.columns = _NO_COLUMNS
        self.postings = Postings()
        self.speakers: dict[str, int] = {}
        self.threads: dict[Hashable, int] = {}
        self.passages = 0  # rows, less those of removed memories
        self.vector_sum: NDArray[np.float64] = np.zeros(1)
        self._entries: list[Entry | None] = []  # by row
        self._row_of: dict[Key, int] = {}  # a version's first
        self._current: dict[str, int] = {}
        self._matrix = _Matrix(np.zeros((0, 0), np.float32), 0)
        self._entry_bytes = 0

    def changed(
        self, puts: Iterable[tuple[Entry, int]], removes: Iterable[Key] = (), vectors: Vectors | None = None
    ) -> "ScopeIndex":
        """A new index. Each put is a version, and when a newer one displaced it.

        A put with no vectors keeps those that its key has. The puts of new versions may instead come with
        `vectors`: those of all their parts, in order, which the index then owns.
        """
        puts, removes = list(puts), [key for key in removes if key in self._row_of]
        removed = list(removes)  # and the versions whose rows are replaced
        same: list[tuple[Entry, int]] = []
        new: list[tuple[Entry, int]] = []
        for put in puts:
            if (key := put[0].key) not in self._row_of:
                new.append(put)
            elif self._has_rows_of(put[0]):
                same.append(put)
            else:
                new.append(put)
                removed.append(key)
        if vectors is None and new:
            own = [self.vectors(entry.key) if entry.vectors is None else entry.vectors for entry, _ in new]
            vectors = np.concatenate(own)

        index = self._copy()
        if removed or same:
            index.columns = Columns._make(column.copy() for column in self.columns)
            index._remove(removed)
            index._describe_again(same)
        if vectors is not None and new:
            index._append(new, vectors)
        index._link(0 if removed or same else len(self._entries))
        if 2 * index.passages >= len(index._entries):
            return index
        # Most rows are of removed memories, so it is built afresh.
        left = [
            (index.entry_at(row), index.columns.until.item(row)) for row in sorted(index._row_of.values())
        ]
        return ScopeIndex().changed(left, vectors=index.matrix[index.columns.live])

    def entry(self, key: Key) -> Entry:
        return self.entry_at(self._row_of[key])

    def entry_at(self, row: int) -> Entry:
        entry = self._entries[row]
        assert entry is not None, "a removed row is never selected"
        return entry

    def first_row(self, entry: Entry) -> int:
        return self._row_of[entry.key]

    def rows_of(self, key: Key) -> slice:
        first = self._row_of[key]
        return slice(first, first + len(self.entry_at(first).parts))

    def row_of(self, key: Key, span: Span) -> int:
        """The row of the part with this span, or else of the passage in which it starts."""
        first = self._row_of[key]
        entry = self.entry_at(first)
        if entry.mentions and span in (noticed := entry.parts[len(entry.spans) :]):
            return first + len(entry.spans) + noticed.index(span)
        return first + _holder(entry, span[0])

    def vectors(self, key: Key) -> Vectors:
        return self.matrix[self.rows_of(key)].copy()

    def select(self, filter: Filter, as_of: int | None, exclude: Collection[str]) -> Mask:
        """For each row, whether a search may return it."""
        columns = self.columns
        if as_of is None:
            chosen: Mask = columns.live & (columns.until == FOREVER) & ~columns.withheld
            for id in exclude:
                if id in self._current:
                    chosen[self.rows_of(self.entry_at(self._current[id]).key)] = False
        else:
            chosen = columns.live & (columns.valid_from <= as_of) & (as_of < columns.until)
            # What the user asked to forget stays withheld in its earlier versions too.
            withheld = (columns.withheld & columns.live).nonzero()[0].tolist()
            if hidden := {*exclude, *(self.entry_at(row).id for row in withheld)}:
                chosen &= np.array([e is not None and e.id not in hidden for e in self._entries], bool)
        if filter.tiers is not None:
            chosen &= np.array([tier in filter.tiers for tier in _TIERS])[columns.tier]
        if filter.since is not None:
            chosen &= columns.at >= filter.since
        if filter.until is not None:
            chosen &= columns.at <= filter.until
        if filter.where or filter.session is not None or filter.participant is not None or filter.origin:
            verdicts: dict[tuple[str | None, ...], bool] = {}  # many entries share these, and JSON is slow
            for row in chosen.nonzero()[0].tolist():
                entry = self.entry_at(row)
                case = entry.session, entry.metadata, entry.episode, entry.origin
                if case not in verdicts:
                    verdicts[case] = filter.matches(entry)
                chosen[row] = verdicts[case]
        return chosen

    @property
    def matrix(self) -> Vectors:
        """The vector of each row."""
        return self._matrix.vectors[: len(self._entries)]

    @property
    def nbytes(self) -> int:
        arrays: tuple[Any, ...] = *self.columns, self._matrix.vectors, self.vector_sum, self.postings
        tables = _ROW_BYTES * len(self._entries) + _GROUP_BYTES * (len(self.speakers) + len(self.threads))
        return _EMPTY_BYTES + self._entry_bytes + tables + sum(array.nbytes for array in arrays)

    @once
    def names(self) -> dict[str, list[tuple[int, int]]]:
        """For each word of a speaker's name, who has it, and how many words their name has."""
        names: dict[str, list[tuple[int, int]]] = {}
        for name, speaker in self.speakers.items():
            for word in (parts := set(words(name))):
                names.setdefault(word, []).append((speaker, len(parts)))
        return names

    @once
    def latest_offset(self) -> int:
        """The time zone of the newest memory, in minutes east of UTC."""
        times = np.where(self.columns.live, self.columns.at, -FOREVER)
        return self.entry_at(int(times.argmax())).offset if self.passages else 0

    # What follows changes an index, and is called only on a copy that nobody has seen yet.

    def _copy(self) -> "ScopeIndex":
        index = copy.copy(self)
        for name, value in vars(self).copy().items():
            if isinstance(vars(ScopeIndex).get(name), once):
                vars(index).pop(name, None)
            elif isinstance(value, dict | list):
                setattr(index, name, value.copy())
        return index

    def _link(self, first: int) -> None:
        """Puts the turns in order, in each conversation that has a row from `first` on."""
        columns, is_touched = self.columns, np.zeros(len(self.threads) + 1, np.bool_)
        is_touched[columns.thread[first:]] = True
        rows = (is_touched[columns.thread] & columns.turn & columns.live & ~columns.noticed).nonzero()[0]
        if len(rows):
            rows = rows[np.lexsort((columns.seq[rows], columns.thread[rows]))]
            starts = (columns.part[rows] == 0).nonzero()[0]
            turn_of, numbers = starts.searchsorted(np.arange(len(rows)), "right") - 1, np.arange(len(starts))
            firsts, lasts_before = rows[starts], rows[starts - 1]
            opens = np.append(True, np.diff(columns.thread[firsts]) != 0)
            columns.previous[rows] = np.where(opens, NONE, lasts_before)[turn_of]
            columns.next[rows] = np.append(np.where(opens, NONE, firsts)[1:], NONE)[turn_of]
            columns.place[rows] = (numbers - np.maximum.accumulate(numbers * opens))[turn_of]

    def _has_rows_of(self, entry: Entry) -> bool:
        held = self.entry(entry.key)
        return (held.text, held.parts) == (entry.text, entry.parts) and (
            entry.vectors is None or np.array_equal(entry.vectors, self.matrix[self.rows_of(entry.key)])
        )

    def _remove(self, keys: Sequence[Key]) -> None:
        gone: list[int] = []
        for key in dict.fromkeys(keys):
            rows, entry = self.rows_of(key), self.entry(key)
            gone += range(rows.start, rows.stop)
            self._entries[rows] = [None] * len(entry.parts)
            self._entry_bytes -= _size(entry)
            if self._current.get(entry.id) == self._row_of.pop(key):
                del self._current[entry.id]
        if gone:
            self.columns.live[gone] = False
            self.postings = self.postings.only(self.columns.live)
            self.vector_sum = self.vector_sum - self.matrix[gone].sum(0, np.float64)
            self.passages -= len(gone)

    def _describe_again(self, puts: Sequence[tuple[Entry, int]]) -> None:
        rows: list[int] = []
        for entry, until in puts:
            self._entry_bytes -= _size(self.entry(entry.key))
            own = self.rows_of(entry.key)
            rows += range(own.start, own.stop)
            self._entries[own] = self._filed(entry, until, own.start)
        if rows:
            for name, values in self._describe(puts)[0]._asdict().items():
                getattr(self.columns, name)[rows] = values

    def _append(self, puts: Sequence[tuple[Entry, int]], vectors: Vectors) -> None:
        first = len(self._entries)
        for entry, until in puts:
            self._entries += self._filed(entry, until, len(self._entries))
        columns, passages = self._describe(puts)
        self.columns = Columns._make(map(np.append, self.columns, columns, repeat(0)))
        self.postings = self.postings.added(first, passages)
        self._matrix = self._matrix.extended(first, vectors)
        self.vector_sum = self.vector_sum + vectors.sum(0, np.float64)
        self.passages += len(passages)

    def _filed(self, entry: Entry, until: int, row: int) -> list[Entry | None]:
        """Notes where a version is, and gives what its rows hold."""
        self._row_of[entry.key] = row
        self._entry_bytes += _size(entry)
        if until == FOREVER:
            self._current[entry.id] = row
        elif self._current.get(entry.id) == row:
            del self._current[entry.id]
        return [entry if entry.vectors is None else replace(entry, vectors=None)] * len(entry.parts)

    def _describe(self, puts: Sequence[tuple[Entry, int]]) -> tuple[Columns, Sequence[str]]:
        """The columns for these versions' rows, and the text of each row."""
        described = [_parts_of(entry) for entry, _ in puts]
        texts, *of_part = zip(*chain.from_iterable(described), strict=True)
        of_memory, counts = zip(*starmap(self._of_memory, puts), strict=True), list(map(len, described))
        repeated = map(partial(np.repeat, repeats=counts), map(np.array, of_memory, _OF_MEMORY))
        *others, subjects, chances = (np.array(*pair) for pair in zip(of_part, _OF_PART, strict=True))
        private, links = (_IS_PRIVATE[subjects] * chances).sum(1), np.full((2, len(texts)), NONE)
        return Columns._make((*repeated, *others, subjects, chances, private, *links, links[0] + 1)), texts

    def _of_memory(self, entry: Entry, until: int) -> tuple[Any, ...]:
        turn, speakers, threads = is_turn(entry), self.speakers, self.threads
        speaker = speakers.setdefault(str(entry.speaker), len(speakers)) if is_name(entry.speaker) else NONE
        told_with = turn, entry.at // DAY if entry.session is None else entry.session
        thread = NONE if entry.tier is Tier.PROCEDURAL else threads.setdefault(told_with, len(threads))
        numbers = entry.at, entry.valid_from, until, entry.seq, _TIERS[entry.tier], speaker, thread
        flags = True, entry.withheld, entry.pinned, turn, entry.voice == "assistant"
        asking = turn and asks(entry), turn and entry.text.rstrip().endswith(QUESTION_MARKS)
        return *numbers, *flags, *asking, entry.importance, use(entry)


def is_turn(entry: Entry) -> bool:
    return entry.tier is Tier.EPISODIC and entry.speaker is not None


def asks(entry: Entry) -> bool:
    """Whether there is a question near its end, which the next turn will answer."""
    return any(map(entry.text[-_NEAR_THE_END:].__contains__, QUESTION_MARKS))


def _parts_of(entry: Entry) -> list[tuple[Any, ...]]:
    """For each part its text, and then its columns."""
    mentions = entry.mentions or ()
    facts = [mention for mention in mentions if mention.noticed and mention.said.kind == "fact"]
    rows: list[tuple[Any, ...]] = []
    for start, end in entry.spans:
        within = [fact for fact in facts if start <= fact.said.start < end]
        is_fact = not rows and is_note(entry) and (entry.pinned or entry.tier is Tier.SEMANTIC)
        own = mentions[0] if is_fact and mentions else None
        rows.append(_part(entry, len(rows), (start, end), within, own, is_fact))
    for mention in mentions:
        if mention.noticed:
            rows.append(_part(entry, len(rows), mention.said[:2], [mention], mention, mention in facts))
    return rows


def _part(
    entry: Entry, number: int, span: Span, within: Sequence[Mention], own: Mention | None, is_fact: bool
) -> tuple[Any, ...]:
    start, end = span
    text = (f"{own.said.question} " if own and own.said.question else "") + entry.text[start:end]
    ends = [stale.since for stale in entry.stale if stale.start < end and start < stale.end]
    (first, chance), (second, lesser), *_ = *(own.said.subjects if own else ()), _NO_SUBJECT, _NO_SUBJECT
    return (
        text,
        number,
        number if number < len(entry.spans) else _holder(entry, start),
        len(text) if text.isascii() else len(text.encode(errors="replace")),
        min(ends) if ends else FOREVER,
        min(mention.until or FOREVER for mention in within) if within else (own and own.until) or FOREVER,
        number >= len(entry.spans),
        is_fact,
        max(mention.said.confidence for mention in within) if within else float(is_fact),
        (_SUBJECTS.get(first, NONE), _SUBJECTS.get(second, NONE)),
        (chance, lesser),
    )


def _holder(entry: Entry, offset: int) -> int:
    return max(bisect_right(entry.spans, (offset, FOREVER)) - 1, 0)


def _size(entry: Entry) -> int:
    texts = sys.getsizeof(entry.text) + len(entry.metadata) + len(entry.episode or "") + len(entry.id)
    return _ENTRY_BYTES + texts + _MENTION_BYTES * len(entry.mentions or ())
