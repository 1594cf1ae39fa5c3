"""Format 3: how versions, commits and checkpoints are laid out in rows, within Chroma Cloud's quotas.

| Row | Id | Holds |
|---|---|---|
| Version | `<token>-<n>-<rows>` | Its text, its fields as JSON, and its first passage's vector |
| Commit | `<scope>.<number>` | A change, and as its text the scope's summary |
| Checkpoint | `<scope>.<number>.checkpoint` | A ledger, and as its text the scope's summary |
| Parts | `<scope>.<number>.<token>-<rows>` | A change or a ledger that is too long for one value |

An id that ends in a count of rows is followed by `<id>-1`, `<id>-2` and so on. They hold further passages'
vectors, and whatever text and JSON is left. JSON is kept in strings, since Chroma alters other types.
"""

import base64
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Final, NamedTuple

import numpy as np

from tiered_memory.entry import Address, Entry, Vectors, as_holds, as_mentions, as_stale, flattened
from tiered_memory.records import Tier
from tiered_memory.store.ledger import NAMESPACE_KEY, Change, Counts, Ledger, Summary, new_token
from tiered_memory.store.table import Row, place
from tiered_memory.threads import pacer, uncollected

CHECKPOINT: Final = ".checkpoint"
_TEXT_BYTES: Final = 16_000
_VALUE_BYTES: Final = 4_000
_VALUES: Final = [str(number) for number in range(24)]  # the keys of a row's pieces of JSON
_STEP: Final = 100  # versions that are decoded at once
_TIERS: Final = {tier.value: tier for tier in Tier}

# The fields of a version that are stored as they are, each with the default at which it is left out.
_APART: Final = ("text", "mentions", "vectors", "row")
_DEFAULTS: Final = {each.name: each.default for each in dataclasses.fields(Entry) if each.name not in _APART}


class Version(NamedTuple):
    entry: Entry  # without its vectors
    vectors: Vectors | None  # None if they were lost


def placeholder(dimensions: int) -> Vectors:
    """For a row that has no vector of its own."""
    return np.eye(1, dimensions, dtype=np.float32).ravel()


def with_further_rows(ids: Iterable[str]) -> list[str]:
    rows = []
    for id in ids:
        rows.append(id)
        if not id.endswith("-1"):
            rows += [f"{id}-{number}" for number in range(1, int(id.rpartition("-")[2]))]
    return rows


# Versions


def version_rows(name: str, key: str, version: Version, filler: Vectors) -> list[Row]:
    """The id of the first is `name` and their count."""
    entry, vectors = version
    state = _state(entry) | ({"lost": True} if vectors is None else {})
    if vectors is not None and len(facts := vectors[len(entry.spans) :]):
        state["vectors"] = base64.b64encode(facts.astype("<f2").tobytes()).decode()
    passages = () if vectors is None else vectors[: len(entry.spans)]
    return _spread(name, key, entry.text, _json(state), passages, filler)


@uncollected()
def versions(ids: Sequence[str], rows: Iterable[Row]) -> dict[str, Version]:
    """Those of the versions whose rows are all there."""
    by_id, found = {row.id: row for row in rows}, {}
    for start in pacer.paced(range(0, len(ids), _STEP)):
        step = ids[start : start + _STEP]
        groups = ([*map(by_id.get, with_further_rows([id]))] for id in step)
        whole: list[Any] = list(filter(all, groups))
        states = json.loads(f"[{','.join(map(joined, whole))}]")  # quicker than one by one
        for (first, *further), state in zip(whole, states, strict=True):
            state["row"], state["text"], passages = first.id, first.text or "", [first.vector]
            if further:
                state["text"] += "".join(row.text or "" for row in further)
                passages += [row.vector for row in further[: len(state["spans"]) - 1]]
            vectors = None if state.pop("lost", False) else stacked(passages)
            if (facts := state.pop("vectors", None)) and vectors is not None:
                more = np.frombuffer(base64.b64decode(facts), "<f2").reshape(-1, vectors.shape[1])
                vectors = np.concatenate([vectors, more], dtype=np.float32)
            found[first.id] = Version(entry_of(state), vectors)
    return found


def stacked(vectors: Sequence[Any]) -> Vectors | None:
    """None unless all are there and of unit length, or zero as a user's embedder may give."""
    for vector in vectors:
        if vector is None or not (abs(float(vector.dot(vector)) - 1) < 0.05 or not vector.any()):
            return None
    matrix: Vectors = vectors[0][None] if len(vectors) == 1 else np.array(vectors)
    return matrix


def _state(entry: Entry) -> dict[str, Any]:
    state = {name: value for name, default in _DEFAULTS.items() if (value := getattr(entry, name)) != default}
    if entry.mentions is not None:
        state["mentions"] = list(map(flattened, entry.mentions))
    return state


def entry_of(state: dict[str, Any]) -> Entry:
    """The reverse of `_state`."""
    state["tier"], state["spans"] = _TIERS[state["tier"]], tuple(map(tuple, state["spans"]))
    for name, read in ("stale", as_stale), ("holds", as_holds), ("mentions", as_mentions):
        if name in state:
            state[name] = read(state[name])
    return Entry(**state)


def earlier_entry(state: dict[str, Any], row: Row) -> Entry:
    """Formats 1 and 2 had fields that we no longer keep."""
    return entry_of({name: state[name] for name in state.keys() & _DEFAULTS} | {"text": row.text or ""})


# The log


def commit_id(key: str, number: int) -> str:
    return f"{key}.{number}"


def number_of(id: str) -> int | None:
    """Of a commit, a checkpoint or a part. None for the row of a version."""
    return int(id.split(".")[1]) if "." in id else None


def commit_rows(ledger: Ledger, change: Change, filler: Vectors) -> list[Row]:
    """For the commit after the ledger. The last of them is the one that claims the number."""
    id = commit_id(ledger.key, ledger.number + 1)
    return _log_rows(id, ledger.key, {"tag": id}, change.summary, change[1:], filler)


def change(row: Row, parts: Sequence[Row]) -> Change:
    puts, *rest = json.loads(joined(parts or [row]))
    return Change(summary(row), _counts(puts), *rest)


def checkpoint_rows(ledger: Ledger, filler: Vectors) -> list[Row]:
    """The last of them is the one by which it is found."""
    # A listing that misses the commits that it has replaced, because they were just deleted, then meets it.
    fields = {"tag": ledger.key + CHECKPOINT, **place(ledger.key, last=True)}
    body = ledger.rows, ledger.cleared, ledger.fenced, ledger.writers
    id = commit_id(ledger.key, ledger.number) + CHECKPOINT
    return _log_rows(id, ledger.key, fields, ledger.summary, body, filler)


def checkpoint(blank: Ledger, row: Row, parts: Sequence[Row]) -> Ledger:
    rows, cleared, fenced, writers = json.loads(joined(parts or [row]))
    number, writers = number_of(row.id) or 0, {writer: tuple(last) for writer, last in writers.items()}
    marks = dict(number=number, checkpoint=number, cleared=cleared, fenced=fenced, pause=0, step=(0, ()))
    return dataclasses.replace(blank, rows=_counts(rows), summary=summary(row), writers=writers, **marks)


def part_ids(row: Row) -> list[str]:
    return with_further_rows([row.fields["parts"]] if "parts" in row.fields else [])


def summary(row: Row) -> Summary:
    address, *tables, due, last_seq = json.loads(row.text or "")
    counts, oldest = ({_TIERS[tier]: value for tier, value in table.items()} for table in tables)
    return Summary(address and Address(*address), counts, oldest, due, last_seq)


def _log_rows(
    id: str, key: str, fields: dict[str, Any], summary: Summary, body: object, filler: Vectors
) -> list[Row]:
    fields = {**fields, "scope": key, "namespace": key[NAMESPACE_KEY], "log": True}
    if len(text := _json(body)) <= _VALUE_BYTES:
        return [Row(id, fields | {"0": text}, _json(summary), filler)]
    parts = _spread(f"{id}.{new_token()}", key, "", text, (), filler)
    return [*parts, Row(id, fields | {"parts": parts[0].id}, _json(summary), filler)]


def _counts(rows: Mapping[str, Any]) -> dict[str, Counts | None]:
    return {row: counts and Counts(*counts) for row, counts in rows.items()}


# Text


def joined(rows: Sequence[Row]) -> str:
    """The JSON that is spread over these rows."""
    if "1" not in (first := rows[0].fields):
        return str(first["0"])
    return "".join(row.fields.get(key, "") for row in rows for key in _VALUES)


def _spread(name: str, key: str, text: str, body: str, vectors: Iterable[Any], filler: Vectors) -> list[Row]:
    values, step = _cut(body, _VALUE_BYTES), len(_VALUES)
    fields = [dict(zip(_VALUES, values[at:], strict=False)) for at in range(0, len(values), step)]
    shares = list(zip_longest(fields, _cut(text, _TEXT_BYTES), vectors))
    return [
        Row(id, {"scope": key, **(own or {})}, piece, filler if vector is None else vector)
        for id, (own, piece, vector) in zip(with_further_rows([f"{name}-{len(shares)}"]), shares, strict=True)
    ]


def _cut(text: str, size: int) -> list[str]:
    """Into pieces of at most `size` bytes."""
    pieces, start = [], 0
    while start < len(text):
        pieces.append(text[start : start + size].encode()[:size].decode(errors="ignore"))
        start += len(pieces[-1])
    return pieces


def _json(value: object) -> str:
    # A lone surrogate, which metadata may hold and Chroma refuses, becomes its JSON escape.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
