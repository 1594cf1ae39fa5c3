"""Format 2: how entries and logs are laid out in a collection's rows.

| Row | Id | Holds |
|---|---|---|
| Version | `<token>-<n>-<passages>` | Its text, its first passage's vector, and its fields as JSON |
| Passage | `<version>-<n>` | A further passage's vector |
| Commit | `<scope>.<page>.commit.<position>.<notices>.<token>` | A commit, and its summary of the scope |
| Checkpoint | `<scope>.<page>.checkpoint` | The ledger at the start of the page |
| Receipt | `<scope>.<page>.receipt` | Which commits counted, in a page that has been deleted |
| Part | `<scope>.<page>.part.<token>.<n>` | A piece of a commit or checkpoint that is too long for one row |
| Notice | `notice.<kind>.<manifest>.<token>` | Nothing more |

Values are strings of at most 4 KB, since Chroma alters other types and Chroma Cloud refuses longer ones.
"""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np

from tiered_memory.entry import Address, Entry, Stale, Statement, Vectors
from tiered_memory.facts import noticing
from tiered_memory.records import Tier
from tiered_memory.store.log import NO_TALLY, CommitRecord, Ledger, Line, Notice, Summary, Tally, new_token
from tiered_memory.store.table import Row
from tiered_memory.threads import pacer

EVERY_NAMESPACE: Final = "*"
_VALUE_BYTES: Final = 4_000
_VALUES: Final = [str(number) for number in range(24)]  # the keys of a JSON text's pieces
_PART_CHARACTERS: Final = _VALUE_BYTES * len(_VALUES)
_STEP: Final = 100  # versions that are decoded at once
_TIERS: Final = {tier.value: tier for tier in Tier}

# The fields of a version that are stored as they are. Those with a default are left out when they have it.
REQUIRED: Final = ("id", "seq", "tier", "importance", "at", "created_at", "valid_from", "spans")
DEFAULTS: Final[Mapping[str, Any]] = {
    "metadata": "{}",
    "episode": None,
    "speaker": None,
    "session": None,
    "pinned": False,
    "accessed_at": None,
    "access_count": 0,
    "reinforcements": 0,
    "expires_at": None,
    "ttl_ends_at": None,
    "archived": False,
    "role": None,
    "by_model": False,
    "withheld": False,
    "source": None,
    "offset": 0,
    "stale": (),
}


def placeholder(dimensions: int) -> Vectors:
    """For a row that has no vector of its own."""
    return np.eye(1, dimensions, dtype=np.float32).ravel()


# Versions


def version_id(token: str, number: int, entry: Entry) -> str:
    return f"{token}-{number}-{len(entry.spans)}"


def with_passages(version_ids: Iterable[str]) -> list[str]:
    """The ids of all the rows of these versions."""
    ids = []
    for id in version_ids:
        ids.append(id)
        if not id.endswith("-1"):
            ids += [f"{id}-{number}" for number in range(1, int(id.rpartition("-")[2]))]
    return ids


def version_rows(id: str, address: Address, entry: Entry, dimensions: int) -> Iterator[Row]:
    state = {"address": address, **{name: getattr(entry, name) for name in REQUIRED}}
    state |= {name: value for name, default in DEFAULTS.items() if (value := getattr(entry, name)) != default}
    if entry.statements is not None:
        found = b"" if entry.statement_vectors is None else entry.statement_vectors.astype("<f2").tobytes()
        state["noticed"] = noticing.VERSION, entry.statements, base64.b64encode(found).decode()
    vectors = entry.vectors
    if vectors is None:
        state["lost"], vectors = True, np.tile(placeholder(dimensions), (len(entry.spans), 1))
    scope = {"scope": address.key}
    yield Row(id, scope | _pieces(_json(state)), entry.text, vectors[0])
    for number in range(1, len(vectors)):
        yield Row(f"{id}-{number}", scope, vector=vectors[number])


class Version(NamedTuple):
    """A version as its rows hold it."""

    address: Address
    entry: Entry  # without its vectors
    vectors: Vectors | None  # None if they were lost, or not read

    @property
    def whole(self) -> Entry:
        return replace(self.entry, vectors=self.vectors)


def versions(ids: Sequence[str], rows: Iterable[Row]) -> dict[str, Version]:
    """Those of the versions that are among the rows."""
    by_id = {row.id: row for row in rows}
    found, address = {}, Address(None, None)
    for start in pacer.paced(range(0, len(ids), _STEP)):
        step = [by_id[id] for id in ids[start : start + _STEP] if id in by_id]
        states = json.loads(f"[{','.join(_joined(row.fields) for row in step)}]")  # quicker than one by one
        for (id, _, text, vector), state in zip(step, states, strict=True):
            if (owner := tuple(state.pop("address"))) != address:
                address = Address(*owner)
            further = map(by_id.get, with_passages([id])[1:]) if len(state["spans"]) > 1 else ()
            is_lost = state.pop("lost", False)
            vectors = None if is_lost else stacked([vector, *[row and row.vector for row in further]])
            found[id] = Version(address, _entry(text or "", state), vectors)
    return found


def stacked(vectors: Sequence[Any]) -> Vectors | None:
    """None unless all are there and of unit length, or zero as a user's embedder may give."""
    for vector in vectors:
        if vector is None or not (abs(float(vector.dot(vector)) - 1) < 0.05 or not vector.any()):
            return None
    matrix: Vectors = vectors[0][None] if len(vectors) == 1 else np.array(vectors)
    return matrix


def _entry(text: str, state: dict[str, Any]) -> Entry:
    state["tier"], state["spans"] = _TIERS[state["tier"]], tuple(map(tuple, state["spans"]))
    state.pop("incidental", None)  # which earlier releases wrote
    if "stale" in state:
        state["stale"] = tuple(Stale(*stale) for stale in state["stale"])
    version, statements, vectors = state.pop("noticed", (None, (), ""))
    if version == noticing.VERSION:
        state["statements"] = tuple(map(Statement._make, statements))
        if statements:
            matrix = np.frombuffer(base64.b64decode(vectors), "<f2").reshape(len(statements), -1)
            state["statement_vectors"] = matrix.astype(np.float32)
    return Entry(text=text, **state)


# The log


class LogId(NamedTuple):
    """What the id of a log's row says."""

    scope_key: str
    page: int
    kind: str
    rest: list[str]

    @classmethod
    def of(cls, id: str) -> "LogId | None":
        """None for the row of a version, a passage or a notice."""
        if "." not in id or is_notice(id):
            return None
        scope_key, page, kind, *rest = id.split(".")
        return cls(scope_key, int(page), kind, rest)


def in_scope(scope_key: str) -> dict[str, Any]:
    return {"scope": scope_key}


def in_page(ledger: Ledger) -> dict[str, Any]:
    """The open page's commits or its receipt, and the notices that bear on the scope."""
    return {"log": {"$in": [f"{ledger.scope_key}.{ledger.page}", ledger.namespace_key, EVERY_NAMESPACE]}}


def in_namespace(namespace_key: str) -> dict[str, Any]:
    """Its commits and checkpoints, and the notices that bear on it."""
    return {"namespace": {"$in": [namespace_key, EVERY_NAMESPACE]}}


def checkpoints_of(scope_key: str) -> dict[str, Any]:
    return {"checkpoint": scope_key}


def commit_rows(ledger: Ledger, commit: CommitRecord, summary: Summary, vector: Vectors) -> list[Row]:
    """The last of them is the one that joins the log."""
    page = f"{ledger.scope_key}.{ledger.page}"
    puts = {key: line and _line(line) for key, line in commit.puts.items()}
    flags = commit.clears, commit.fences, commit.seals
    body = [puts, commit.tallies, commit.reads, commit.last_seq, *flags]
    id = f"{page}.commit.{commit.position}.{commit.notices}.{commit.token}"
    return _log_rows(id, ledger, {"log": page}, summary, _json(body), vector)


def commit(row: Row, parts: Iterable[Row]) -> CommitRecord:
    puts, tallies, reads, last_seq, clears, fences, seals = _body(row, parts)
    position, notices, token = row.id.split(".")[-3:]
    return CommitRecord(
        {key: line and _from_line(line) for key, line in puts.items()},
        {key: Tally(*tally) for key, tally in tallies.items()},
        reads,
        last_seq,
        clears,
        fences,
        seals,
        token,
        int(position),
        int(notices),
    )


def checkpoint_rows(ledger: Ledger, vector: Vectors) -> list[Row]:
    """For a ledger at the start of a page. The last of them is the one by which it is found."""
    lines = {key: _line(line) for key, line in ledger.lines.items()}
    body = _json([lines, ledger.last_seq, ledger.cleared, ledger.fenced])
    id = f"{ledger.scope_key}.{ledger.page}.checkpoint"
    return _log_rows(id, ledger, checkpoints_of(ledger.scope_key), ledger.summary, body, vector)


def checkpoint(blank: Ledger, row: Row, parts: Iterable[Row]) -> Ledger:
    stored, last_seq, cleared, fenced = _body(row, parts)
    lines, page = {key: _from_line(line) for key, line in stored.items()}, int(row.id.split(".")[1])
    state = {"last_seq": last_seq, "cleared": cleared, "fenced": fenced, "summary": summary(row)}
    return replace(blank, lines=lines, page=page, checkpoint=page, **state)


def part_ids(row: Row) -> list[str]:
    name, _, count = row.fields.get("parts", ".0").rpartition(".")
    return [f"{name}.{number}" for number in range(int(count))]


def summary(row: Row) -> Summary:
    counts, oldest, due, sample = json.loads(row.fields["summary"])
    return Summary(_by_tier(counts), _by_tier(oldest), due, sample)


class Receipt(NamedTuple):
    """The commits that counted in a generation, from one of its pages on."""

    generation: str
    page: int
    tokens: Sequence[str]


def receipt_id(scope_key: str, page: int) -> str:
    return f"{scope_key}.{page}.receipt"


def receipt_row(scope_key: str, page: int, receipt: Receipt, vector: Vectors) -> Row:
    fields = {"log": f"{scope_key}.{page}", **_pieces(_json(receipt))}
    return Row(receipt_id(scope_key, page), fields, vector=vector)


def receipt(row: Row) -> Receipt:
    return Receipt(*json.loads(_joined(row.fields)))


def notice_row(notice: Notice, namespace_key: str, vector: Vectors, token: str = "0") -> Row:
    id = f"notice.{notice.kind}.{notice.manifest}.{token}"
    return Row(id, {"log": namespace_key, "namespace": namespace_key}, vector=vector)


def is_notice(id: str) -> bool:
    return id.startswith("notice.")


def notice(id: str) -> Notice:
    _, kind, manifest, _ = id.split(".")
    return Notice(kind, int(manifest))  # type: ignore[arg-type]


def _log_rows(
    id: str, ledger: Ledger, fields: dict[str, Any], summary: Summary, body: str, vector: Vectors
) -> list[Row]:
    scope = in_scope(ledger.scope_key)
    fields = {**fields, **scope, "namespace": ledger.namespace_key, "summary": _json(summary)}
    if len(body) <= _VALUE_BYTES:
        return [Row(id, fields | _pieces(body), vector=vector)]
    name = f"{ledger.scope_key}.{ledger.page}.part.{new_token()}"
    parts = [
        Row(f"{name}.{number}", scope | _pieces(body[start : start + _PART_CHARACTERS]), vector=vector)
        for number, start in enumerate(range(0, len(body), _PART_CHARACTERS))
    ]
    return [*parts, Row(id, fields | {"parts": f"{name}.{len(parts)}"}, vector=vector)]


def _body(row: Row, parts: Iterable[Row]) -> Any:
    pieces = sorted(parts, key=lambda part: int(part.id.rpartition(".")[2])) or [row]
    return json.loads("".join(_joined(piece.fields) for piece in pieces))


def _by_tier(table: Mapping[str, int]) -> dict[Tier, int]:
    return {_TIERS[tier]: value for tier, value in table.items()}


def _line(line: Line) -> tuple[Any, ...]:
    return line[:4] if line.tally == NO_TALLY else line


def _from_line(line: list[Any]) -> Line:
    return Line(tuple(line[0]), _TIERS[line[1]], line[2], line[3], Tally(*line[4]) if line[4:] else NO_TALLY)


# Text


def _json(value: object) -> str:
    # A lone surrogate, which metadata may hold and Chroma refuses, becomes its JSON escape.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _pieces(text: str) -> dict[str, str]:
    """The last piece takes whatever is left, which only Chroma Cloud minds."""
    pieces, start = {}, 0
    for key in _VALUES[:-1]:
        pieces[key] = text[start : start + _VALUE_BYTES].encode()[:_VALUE_BYTES].decode(errors="ignore")
        if (start := start + len(pieces[key])) >= len(text):
            return pieces
    return pieces | {_VALUES[-1]: text[start:]}


def _joined(fields: Mapping[str, Any]) -> str:
    return str(fields["0"]) if "1" not in fields else "".join(fields.get(key, "") for key in _VALUES)
