"""One scope's memories in RAM, as the arrays that ranking reads. An index never changes once it is shared."""

import copy
import sys
from array import array
from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import FOREVER, Entry, Vectors
from tiered_memory.filters import Filter
from tiered_memory.recall import standing
from tiered_memory.recall.dates import DAY
from tiered_memory.recall.passages import is_name
from tiered_memory.recall.postings import Postings
from tiered_memory.recall.terms import marks, terms, words
from tiered_memory.records import Tier

Key: TypeAlias = tuple[str, int]
Name = TypeVar("Name", bound=Hashable)

NONE = -1  # no slot, or no group
_REMOVED = -FOREVER  # as an `until`: it held at no time
_TIERS = {tier: code for code, tier in enumerate(Tier)}
_EMPTY_BYTES = 2_500
_ENTRY_BYTES = 700  # an Entry with its numbers and short strings, and its place in our lists and dicts
_SPAN_BYTES = 120
_GROUP_BYTES = 300

_FIELDS = np.dtype(
    [
        *((name, np.int64) for name in ("at", "valid_from", "until", "expires_at", "tier")),
        *((name, np.float64) for name in ("importance", "use")),
        ("withheld", np.bool_),
    ]
)
_LINKS = np.dtype(
    [
        *((name, np.intp) for name in ("first_row", "speaker", "thread", "previous", "next")),
        *((name, np.float64) for name in ("kind", "kind_and_role")),
        *((name, np.bool_) for name in ("turn", "asks", "reply")),
    ],
    align=True,
)
_ROWS = np.dtype([("slot", np.intp), ("marks", np.int64)])


class Groups(Generic[Name]):
    """Numbers the speakers, or the threads of conversation, and keeps the slots of each in order."""

    def __init__(self) -> None:
        self.members: dict[Name, tuple[int, array[int]]] = {}
        self.numbered = 0

    def join(self, name: Name | None, slot: int) -> tuple[int, int]:
        """The group's number, and the slot that joined it before this one."""
        if name is None:
            return NONE, NONE
        if name not in self.members:
            self.members[name] = self.numbered, array("i")
            self.numbered += 1
        number, slots = self.members[name]
        slots.append(slot)
        return number, slots[-2] if len(slots) > 1 else NONE

    def size(self, name: Name | None) -> int:
        return 0 if name is None else len(self.members[name][1])

    def leave(self, name: Name | None, slot: int) -> None:
        if name is not None:
            slots = self.members[name][1]
            del slots[bisect_left(slots, slot)]
            if not slots:
                del self.members[name]


class ScopeIndex:
    """Each version of a memory has a slot, and each of its passages a row. A slot's rows are adjacent."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.entries: dict[int, Entry] = {}  # by slot
        self.pinned: set[int] = set()
        self.postings = Postings()
        self.speakers: Groups[tuple[str, ...]] = Groups()
        self.threads: Groups[Hashable] = Groups()
        self.slots = self.rows = 0  # in use, counting those of removed memories
        self.passages = self.turns = 0  # of the memories that are here
        self._slot_of: dict[Key, int] = {}
        self._current: dict[str, int] = {}
        self._fields = np.zeros(0, _FIELDS)
        self._links = np.zeros(0, _LINKS)
        self._vectors: Vectors = np.zeros((0, 0), np.float32)
        self._rows = np.zeros(0, _ROWS)
        self._vector_sum = np.zeros(0)
        self._entry_bytes = 0
        self._first_expiry = FOREVER  # none is earlier
        self._counter: object = None
        self._line_costs: dict[Key, int] = {}

    def changed(self, puts: Iterable[tuple[Entry, int]], removes: Iterable[Key] = ()) -> "ScopeIndex":
        """A new index. Each put is a version, and when a newer one displaced it."""
        index = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set | np.ndarray):
                setattr(index, name, value.copy())
        index.postings, index.speakers, index.threads = copy.deepcopy(
            (self.postings, self.speakers, self.threads)
        )
        for entry, until in puts:
            index._put(entry, until)
        for key in removes:
            index._remove(key)
        return index

    def _put(self, entry: Entry, until: int = FOREVER) -> None:
        """Add a version, or replace the one with its key. `until` is when a newer one displaced it."""
        slot, vectors = self._slot_of.get(entry.key), entry.vectors
        if vectors is not None:
            entry = replace(entry, vectors=None)
        if slot is not None and _indexed(self.entries[slot]) == _indexed(entry):
            self._entry_bytes -= _size(self.entries[slot])
            if vectors is not None:
                self._set_vectors(self.rows_of(slot), vectors)
        else:
            vectors = self.vectors(entry.key) if vectors is None else vectors
            self._remove(entry.key)
            slot = self._append(entry, vectors)
        self.entries[slot] = entry
        self._entry_bytes += _size(entry)
        expires_at = FOREVER if entry.expires_at is None else entry.expires_at
        self._first_expiry = min(self._first_expiry, expires_at)
        self._fields[slot] = (
            entry.at,
            entry.valid_from,
            until,
            expires_at,
            _TIERS[entry.tier],
            standing.importance(entry),
            standing.use(entry),
            entry.withheld,
        )
        (self.pinned.add if entry.pinned else self.pinned.discard)(slot)
        if until == FOREVER:
            self._current[entry.id] = slot
        elif self._current.get(entry.id) == slot:
            del self._current[entry.id]

    def _remove(self, key: Key) -> None:
        slot = self._slot_of.pop(key, None)
        if slot is None:
            return
        self._line_costs.pop(key, None)
        rows = self.rows_of(slot)
        entry = self.entries.pop(slot)
        for row, text in enumerate(_passages(entry), rows.start):
            self.postings.remove(row, terms(text, words(text)))
        self._set_vectors(rows, np.zeros_like(self._vectors[rows]))
        self._unlink(slot, entry)
        self._fields[slot] = 0
        self._fields["until"][slot] = _REMOVED
        self.pinned.discard(slot)
        if self._current.get(entry.id) == slot:
            del self._current[entry.id]
        self.passages -= len(entry.spans)
        self.turns -= standing.is_turn(entry)
        self._entry_bytes -= _size(entry)
        if self.passages < self.rows / 2:
            self._reclaim()

    def entry(self, key: Key) -> Entry:
        return self.entries[self._slot_of[key]]

    def vectors(self, key: Key) -> Vectors:
        return self._vectors[self.rows_of(self._slot_of[key])].copy()

    def expired(self, now: int) -> list[Entry]:
        if now < self._first_expiry:
            return []
        due = (self.fields["expires_at"] <= now) & (self.fields["until"] == FOREVER)
        return [self.entries[slot] for slot in due.nonzero()[0].tolist()]

    @property
    def nbytes(self) -> int:
        arrays = (self._fields, self._links, self._vectors, self._rows, self._vector_sum)
        groups = len(self.speakers.members) + len(self.threads.members)
        held = self._entry_bytes + self.postings.nbytes + groups * _GROUP_BYTES
        return _EMPTY_BYTES + held + sum(array.nbytes for array in arrays)

    @property
    def fields(self) -> NDArray[Any]:
        return self._fields[: self.slots]

    @property
    def links(self) -> NDArray[Any]:
        return self._links[: self.slots]

    @property
    def matrix(self) -> Vectors:
        """The vector of each row."""
        return self._vectors[: self.rows]

    @property
    def row_fields(self) -> NDArray[Any]:
        return self._rows[: self.rows]

    @property
    def vector_sum(self) -> NDArray[np.float64]:
        return self._vector_sum

    def line_costs(self, counter: object) -> dict[Key, int]:
        """Where packing keeps what this counter said of each memory's line, since counting is slow."""
        if counter != self._counter:
            self._counter, self._line_costs = counter, {}
        return self._line_costs

    def rows_of(self, slot: int) -> slice:
        first = int(self._links["first_row"][slot])
        return slice(first, first + len(self.entries[slot].spans))

    def best_product(self, slot: int, vector: Vectors) -> float:
        return float(max(np.vecdot(self._vectors[self.rows_of(slot)], vector).tolist()))

    def select(self, filter: Filter, as_of: int | None, exclude: Collection[str]) -> NDArray[np.bool_]:
        """For each slot, whether a search may return it."""
        fields = self.fields
        chosen: NDArray[np.bool_]
        if as_of is None:
            chosen = fields["until"] == FOREVER
            if exclude:
                chosen[[self._current[id] for id in exclude if id in self._current]] = False
        else:
            chosen = (fields["valid_from"] <= as_of) & (as_of < fields["until"])
            if exclude := set(exclude):
                chosen[[slot for slot, entry in self.entries.items() if entry.id in exclude]] = False
        chosen &= ~fields["withheld"]
        if filter.tiers is not None:
            chosen &= np.array([tier in filter.tiers for tier in _TIERS])[fields["tier"]]
        if filter.since is not None:
            chosen &= fields["at"] >= filter.since
        if filter.until is not None:
            chosen &= fields["at"] <= filter.until
        if filter.where or filter.session is not None or filter.participant or filter.origin:
            verdicts: dict[tuple[str | None, ...], bool] = {}  # many entries share these, and JSON is slow
            for slot in chosen.nonzero()[0].tolist():
                entry = self.entries[slot]
                case = entry.session, entry.metadata, entry.episode, entry.origin
                if case not in verdicts:
                    verdicts[case] = filter.matches(entry)
                chosen[slot] = verdicts[case]
        return chosen

    def _append(self, entry: Entry, vectors: Vectors) -> int:
        slot, rows = self.slots, slice(self.rows, self.rows + len(entry.spans))
        if not slot:
            self._vectors, self._vector_sum = np.zeros_like(vectors), np.zeros(vectors.shape[1])
        self._fields, self._links = _grown(self._fields, slot + 1), _grown(self._links, slot + 1)
        self._vectors, self._rows = _grown(self._vectors, rows.stop), _grown(self._rows, rows.stop)
        self._set_vectors(rows, vectors)
        speaker, _ = self.speakers.join(_speaker(entry), slot)
        thread, previous = self.threads.join(_thread(entry), slot)
        turn = standing.is_turn(entry)
        kind = standing.kind(entry, self.threads.size(_thread(entry)))
        previous = previous if turn else NONE
        asked = (
            self.entries[previous]
            if previous != NONE and standing.is_reply(entry, self.entries[previous])
            else None
        )
        traits = kind, kind + standing.role(entry), turn, turn and standing.asks(entry), asked is not None
        for row, text in enumerate(_passages(entry), rows.start):
            found = words(text)
            self.postings.add(row, terms(text, found))
            # The same reply to another question is no repeat.
            self._rows[row] = slot, marks(found) ^ (hash(asked.text) if asked else 0)
        self._links[slot] = rows.start, speaker, thread, previous, NONE, *traits
        if previous != NONE:
            self._links["next"][previous] = slot
        self._slot_of[entry.key] = slot
        self.slots, self.rows = slot + 1, rows.stop
        self.passages += len(entry.spans)
        self.turns += turn
        return slot

    def _set_vectors(self, rows: slice, vectors: Vectors) -> None:
        self._vector_sum += (vectors - self._vectors[rows]).sum(0)
        self._vectors[rows] = vectors

    def _unlink(self, slot: int, entry: Entry) -> None:
        self.speakers.leave(_speaker(entry), slot)
        self.threads.leave(_thread(entry), slot)
        first_row, _, _, previous, following, *_ = self._links[slot].item()
        if previous != NONE:
            self._links["next"][previous] = following
        if following != NONE:
            self._links["previous"][following], self._links["reply"][following] = previous, False
        self._links[slot] = first_row, NONE, NONE, NONE, NONE, 0, 0, False, False, False

    def _reclaim(self) -> None:
        untils = self.fields["until"].tolist()
        kept = [
            (entry, self._vectors[self.rows_of(slot)], untils[slot]) for slot, entry in self.entries.items()
        ]
        self._reset()
        for entry, vectors, until in kept:
            self._put(replace(entry, vectors=vectors), until)


def _grown(table: NDArray[Any], size: int) -> NDArray[Any]:
    if size <= len(table):
        return table
    grown = np.zeros((max(size, len(table) * 4 // 3), *table.shape[1:]), table.dtype)
    grown[: len(table)] = table
    return grown


def _passages(entry: Entry) -> list[str]:
    return [entry.text[start:end] for start, end in entry.spans]


def _speaker(entry: Entry) -> tuple[str, ...] | None:
    return tuple(words(entry.speaker)) if entry.speaker and is_name(entry.speaker) else None


def _thread(entry: Entry) -> Hashable:
    """What a memory was told along with: its session, or failing that its day. Turns keep to themselves."""
    if entry.tier is Tier.PROCEDURAL:
        return None
    return standing.is_turn(entry), entry.at // DAY if entry.session is None else entry.session


def _indexed(entry: Entry) -> tuple[object, ...]:
    """What cannot change in place."""
    return entry.text, entry.spans, entry.speaker, _thread(entry)


def _size(entry: Entry) -> int:
    texts = sys.getsizeof(entry.text) + len(entry.metadata) + len(entry.episode or "") + len(entry.id)
    return _ENTRY_BYTES + texts + _SPAN_BYTES * len(entry.spans)
