"""What each kind of result shows. Cells hold raw text, which whoever draws the table must escape."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from tiered_memory.display.wording import age, counted, moment, shares

if TYPE_CHECKING:  # the command line's help does not wait for them
    from tiered_memory.events import Consolidation
    from tiered_memory.records import Context, Fact, Hit, Miss, Record

UNSCOPED: Final = "(no scope)"
EMPTY_SCOPE: Final = "Nothing recalled: this scope is empty"
_MAIN_REASON: Final = 0.1  # of the score


class Meter(NamedTuple):
    """A label, with a bar filled to `fraction`."""

    label: str
    fraction: float

    def __str__(self) -> str:
        return self.label


Cell: TypeAlias = str | int | Meter
Row: TypeAlias = Mapping[str, Cell]


@dataclass(frozen=True)
class Table:
    """`rows` are made as they are read, so showing the first few of `size` costs little."""

    caption: Cell
    rows: Iterable[Row]
    size: int


def hits(found: Sequence[Hit]) -> Table:
    if not found and getattr(found, "scope_is_empty", False):
        return Table(EMPTY_SCOPE, (), 0)
    return Table(f"{counted(len(found))} recalled", _hit_rows(found), len(found))


def misses(missed: Sequence[Miss]) -> Table:
    rows = ({**hit_row(miss), "left out because": miss.reason} for miss in missed)
    return Table(counted(len(missed), "near miss", "near misses"), rows, len(missed))


def profile(facts: Sequence[Fact]) -> Table:
    changes, ends = any(fact.replaces for fact in facts), any(fact.until for fact in facts)
    rows = (
        {
            "id": fact.id,
            "fact": f"{fact.speaker}: {fact.text}" if fact.speaker not in (None, "user") else fact.text,
            "kind": f"{fact.kind}, pinned" if fact.pinned else fact.kind,
            "topic": fact.topic,
            "said": f"{fact.at:%Y-%m-%d}",
            **({"until": f"{fact.until:%Y-%m-%d}" if fact.until else ""} if ends else {}),
            **({"replaces": fact.replaces or ""} if changes else {}),
        }
        for fact in facts
    )
    return Table(f"{counted(len(facts), 'thing', 'things')} known", rows, len(facts))


def _hit_rows(found: Sequence[Hit], *, were_used: bool = True) -> Iterable[Row]:
    """A recall's time is known only from the uses that it counted, and a shared memory counts none."""
    now = max((hit.accessed_at for hit in found if were_used and hit.accessed_at), default=None)
    if len({hit.scope for hit in found}) == 1:
        return (hit_row(hit, now) for hit in found)
    return ({"scope": hit.scope or UNSCOPED, **hit_row(hit, now)} for hit in found)


def hit_row(hit: Hit, now: datetime | None = None) -> Row:
    return {
        "memory": _said(hit, hit.excerpt),
        "tier": _tier(hit),
        **({"age": age(hit.at, now)} if now else {"date": f"{hit.at:%Y-%m-%d}"}),
        "score": Meter(f"{hit.score:.2f}", hit.score),
        "why": " · ".join(
            f"{signal} {share:.0%}" for signal, share in shares(hit.why).items() if share >= _MAIN_REASON
        ),
    }


def context(block: Context) -> Table:
    if not block.text and block._scope_is_empty:
        return Table(EMPTY_SCOPE, (), 0)
    used = f"{counted(len(block.hits))} in {block.tokens:,} of {block.budget:,} tokens"
    rows = _hit_rows(block.hits, were_used=not hasattr(block, "misses"))
    return Table(Meter(used, block.tokens / (block.budget or 1)), rows, len(block.hits))


def records(listed: Sequence[Record], now: datetime) -> Table:
    several_scopes = len({record.scope for record in listed}) > 1

    def row(record: Record) -> Row:
        return {
            "id": record.id,
            **({"scope": record.scope or UNSCOPED} if several_scopes else {}),
            "memory": _said(record, record.text),
            "tier": _tier(record),
            "age": age(record.at, now),
            "importance": Meter(f"{record.importance:.2f}", record.importance),
        }

    return Table(counted(len(listed)), map(row, listed), len(listed))


def history(versions: Sequence[Record], now: datetime) -> Table:
    """Newest first, so that a long history still shows the value that holds."""
    rows: Iterable[Row] = (
        {
            "version": f"{number} (current)" if number == len(versions) else str(number),
            "memory": _said(version, version.text),
            "tier": _tier(version),
            "at": moment(version.at),
            "age": age(version.at, now),
        }
        for number, version in reversed(list(enumerate(versions, 1)))
    )
    return Table(counted(len(versions), "version", "versions"), rows, len(versions))


def details(record: Record) -> Table:
    """The fields that are set, without those that the text or the caption already shows."""
    hidden = {"tier", "origin", "embedding", "event", "context", "outcome", "participants"}
    fields = {"text": record.text} | {name: value for name, value in record if value and name not in hidden}
    rows = [{"field": name, "value": _value(value)} for name, value in fields.items()]
    return Table(f"A memory in the {record.tier} tier", rows, len(rows))


def stats(counts: Mapping[str | None, Mapping[str, int]], title: str = "") -> Table:
    total = sum(sum(tiers.values()) for tiers in counts.values())
    rows: Iterable[Row] = (
        {"scope": scope or UNSCOPED, **tiers, "total": sum(tiers.values())} for scope, tiers in counts.items()
    )
    summary = f"{counted(total)} in {counted(len(counts), 'scope', 'scopes')}"
    return Table(f"{title}: {summary}" if title else summary, rows, len(counts))


def messages(history: Sequence[Mapping[str, object]], title: str) -> Table:
    rows = ({"role": str(message["role"]), "message": str(message["content"])} for message in history)
    return Table(f"{title}: {counted(len(history), 'message', 'messages')}", rows, len(history))


def consolidation(report: Consolidation) -> Table:
    kinds = {"promoted": report.promoted, "expired": report.expired, "evicted": report.evicted}
    rows = (
        {"id": move.id, "scope": move.scope or UNSCOPED, "from": move.source, "to": move.target or kind}
        for kind, moves in kinds.items()
        for move in moves
    )
    summary = ", ".join(f"{len(moves):,} {kind}" for kind, moves in kinds.items())
    return Table(summary, rows, sum(map(len, kinds.values())))


def _said(record: Record, text: str) -> str:
    return f"{record.speaker}: {text}" if record.speaker else text


def _tier(record: Record) -> str:
    return record.tier.value + ", pinned" * record.pinned + ", withheld" * record.withheld


def _value(value: object) -> str:
    match value:
        case datetime():
            return moment(value)
        case float():
            return f"{value:.2f}"
        case dict():
            return json.dumps(value, ensure_ascii=False)
    return str(value)
