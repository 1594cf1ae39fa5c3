"""Reading format 2, whose log was cut into pages, and whose commits counted by the order of Chroma's rows.

A version's row is `<token>-<n>-<passages>`. A log's are `<scope>.<page>.checkpoint`, `<scope>.<page>.receipt`
for a page that has been deleted, and `<scope>.<page>.commit.<commits read>.<notices read>.<token>`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Final, TypeAlias

from tiered_memory.entry import FOREVER, Address, Entry, digest
from tiered_memory.errors import StorageError
from tiered_memory.store import codec
from tiered_memory.store.backend import Backend
from tiered_memory.store.codec import Version
from tiered_memory.store.rebuild import steps
from tiered_memory.store.table import EVERYTHING, FIELDS, Row, Table

# For each memory, its rows and its tally: reinforcements and recalls to add, and when each last happened.
_Lines: TypeAlias = dict[str, tuple[list[str], Sequence[int]]]
_NO_TALLY: Final = 0, 0, -FOREVER, -FOREVER
_IN_USE: Final = "A worker of an older release is changing the store. Stop it, and try again."


def shut_out(backend: Backend) -> list[str]:
    """A notice voids the commits in flight, and sends their workers to the format's number."""
    generation, id = backend.manifest.generation, f"notice.freeze.{backend.manifest.number + 1}.0"
    for table in backend.tables(generation) if backend.connection.shared else ():
        table.add([Row(id, {"log": "*", "namespace": "*"}, vector=backend.placeholder(generation))])
    return [generation]


def is_version(id: str) -> bool:
    return "." not in id and id.count("-") == 2


def address(row: Row) -> Address:
    return Address(*json.loads(codec.joined([row]))["address"])


def versions(table: Table, address: Address, ids: Sequence[str]) -> Iterator[Version]:
    lines = _replay(table, address, set(ids)).values()
    tallies = {row: tally if row == rows[-1] else _NO_TALLY for rows, tally in lines for row in rows}
    for step in steps(list(tallies)):
        rows = {row.id: row for row in table.get(codec.with_further_rows(step), EVERYTHING)}
        for row in (rows[id] for id in step if id in rows):
            state = json.loads(codec.joined([row]))
            passages = [rows[id].vector if id in rows else None for id in codec.with_further_rows([row.id])]
            vectors = None if state.get("lost") else codec.stacked(passages)
            yield Version(_tallied(codec.earlier_entry(state, row), *tallies[row.id]), vectors)


def _tallied(entry: Entry, reinforcements: int, recalls: int, said_at: int, recalled_at: int) -> Entry:
    recalled_at = max(recalled_at, -FOREVER if entry.accessed_at is None else entry.accessed_at)
    return replace(
        entry,
        reinforcements=entry.reinforcements + reinforcements,
        access_count=entry.access_count + recalls,
        at=max(entry.at, said_at),
        accessed_at=None if recalled_at == -FOREVER else recalled_at,
    )


def _replay(table: Table, address: Address, existing: set[str]) -> _Lines:
    lines, page = _Lines(), 0
    if checkpoints := table.scan({"checkpoint": address.key}, FIELDS):
        page, row = max((int(row.id.split(".")[1]), row) for row in checkpoints)
        _apply(_body(table, row)[0], {}, lines)
    while _replay_page(table, [f"{address.key}.{page}", digest(address.namespace), "*"], lines, existing):
        page += 1
    return lines


def _replay_page(table: Table, logs: list[str], lines: _Lines, existing: set[str]) -> bool:
    """Returns whether it was sealed."""
    commits, notices = list[tuple[int, bool, Any]](), 0
    for row in table.scan({"log": {"$in": logs}}, FIELDS):
        if row.id.endswith("receipt"):
            raise StorageError(_IN_USE)
        if row.id.startswith("notice."):
            notices += 1
        else:
            read, noticed = map(int, row.id.split(".")[3:5])
            commits.append((read, noticed < notices, _body(table, row)))
    if any(read > place for place, (read, _, _) in enumerate(commits)):
        # Chroma has lost their order. Each goes after those that its writer had read.
        commits.sort(key=lambda commit: commit[0])
    rewritten, is_sealed = dict[str, int](), False
    for place, (read, is_late, (puts, tallies, reads, _, _, fences, seals)) in enumerate(commits):
        if any(rewritten.get(key, -1) >= read for key in (*puts, *tallies, *reads, "fence")):
            pass
        elif is_late or is_sealed:
            # That made it void, if the order is true. In case it is not, what still has its rows is kept.
            whole = {key: line for key, line in puts.items() if not line or existing.issuperset(line[0])}
            _apply(whole, {}, lines)
        else:
            _apply(puts, tallies, lines)
            rewritten |= dict.fromkeys([*puts, *["*"] * bool(puts), *["fence"] * fences], place)
        is_sealed |= seals
    return is_sealed


def _apply(puts: dict[str, Any], tallies: dict[str, Any], lines: _Lines) -> None:
    for key, line in puts.items():
        old = lines.pop(key, None)
        if line:  # its rows include the tally that it gives, but not what others counted meanwhile
            included = line[4] if line[4:] else _NO_TALLY
            tally = _added(old[1], [-included[0], -included[1], *_NO_TALLY[2:]]) if old else included
            lines[key] = line[0], tally
    for key in tallies.keys() & lines.keys():
        lines[key] = lines[key][0], _added(lines[key][1], tallies[key])


def _added(one: Sequence[int], other: Sequence[int]) -> Sequence[int]:
    return one[0] + other[0], one[1] + other[1], max(one[2], other[2]), max(one[3], other[3])


def _body(table: Table, row: Row) -> Any:
    name, _, count = row.fields.get("parts", ".0").rpartition(".")
    ids = [f"{name}.{number}" for number in range(int(count))]
    if len(parts := {part.id: part for part in table.get(ids)}) < len(ids):
        raise StorageError(_IN_USE)
    return json.loads(codec.joined([parts[id] for id in ids] or [row]))
