"""The logs in one collection: reading a scope's, listing them all, and giving notice to their readers."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Final, NamedTuple

from tiered_memory.entry import Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store import codec
from tiered_memory.store.codec import CHECKPOINT, commit_id
from tiered_memory.store.ledger import Ledger, Summary, new_token
from tiered_memory.store.table import EVERYTHING, IDS, TEXTS, Row, Table

_NOTICE: Final = "notice"
_NEAR: Final = 6  # commits in a first request. With two more tags, that is all that Cloud allows a filter
_FAR: Final = 300


class MissingRowsError(StorageError):
    def __init__(self) -> None:
        super().__init__(
            "Rows of a scope's log are missing. Was the store restored or edited while it was open? "
            "Open it again."
        )


class News(NamedTuple):
    ledger: Ledger
    rows: Mapping[str, Row]  # by id: what came with the commits, which includes the versions of small ones
    collection: Hashable
    notices: frozenset[str]


def read(table: Table, ledger: Ledger) -> News:
    """Catch up. With little or nothing new, that takes one request."""
    rows: dict[str, Row] = {}
    reach, failed = _NEAR, None
    while True:
        ids = [commit_id(ledger.key, ledger.number + ahead) for ahead in range(reach)]
        tags = [ledger.key + CHECKPOINT, _NOTICE]
        # Checkpoints are read with or after commits, since one overrules any that has reused a number.
        commits = [] if reach == _NEAR else table.get(ids, TEXTS)
        answer = table.find({"tag": {"$in": ids + tags if reach == _NEAR else tags}}, EVERYTHING)
        if reach == _NEAR and not answer.is_whole:
            reach = _FAR
            continue
        rows |= (found := {row.id: row for row in (*commits, *answer.rows)})
        checkpoints = {codec.number_of(id) or 0: row for id, row in found.items() if id.endswith(CHECKPOINT)}
        latest = max(checkpoints, default=0)
        try:
            if latest > ledger.number:
                ledger = codec.checkpoint(ledger, checkpoints[latest], _parts(table, checkpoints[latest]))
                reach = _NEAR
                continue
            if latest < ledger.number and ids[0] not in found:
                raise MissingRowsError
            new = [found[id] for id in takewhile(found.__contains__, ids[1:])]
            ledger = ledger.after([codec.change(row, _parts(table, row)) for row in new])
        except MissingRowsError:
            if failed == (ledger.number, latest):  # or else a newer checkpoint has replaced them
                raise
            failed = ledger.number, latest
            continue
        if len(new) < reach - 1:
            notices = frozenset(id for id in found if id.startswith(_NOTICE))
            ledger = replace(ledger, checkpoint=latest) if latest > ledger.checkpoint else ledger
            return News(ledger, rows, answer.collection, notices)
        reach = _FAR


def last_rows(table: Table, namespace_key: str | None = None) -> dict[str, str]:
    """For each scope's key, the id of its last commit or checkpoint."""
    ids = (row.id for row in table.scan({"namespace": namespace_key} if namespace_key else {"log": True}))
    return {id.partition(".")[0]: id for id in sorted(ids, key=lambda id: codec.number_of(id) or 0)}


def summaries(table: Table, namespace_key: str | None) -> Iterator[tuple[str, Summary]]:
    while True:
        ids = list(last_rows(table, namespace_key).values())
        if len(rows := table.get(ids, TEXTS)) == len(ids):  # or else a checkpoint has just replaced one
            return ((row.fields["scope"], codec.summary(row)) for row in rows)


def give_notice(table: Table, filler: Vectors) -> None:
    """A new notice tells whoever reads a log in the collection to look at the control collection."""
    earlier = [row.id for row in table.find({"tag": _NOTICE}, IDS).rows]
    table.add([Row(f"{_NOTICE}-{new_token()}", {"tag": _NOTICE}, vector=filler)])
    table.delete(earlier)


def _parts(table: Table, row: Row) -> list[Row]:
    ids = codec.part_ids(row)
    if len(parts := {part.id: part for part in table.get(ids)}) < len(ids):
        raise MissingRowsError
    return [parts[id] for id in ids]
