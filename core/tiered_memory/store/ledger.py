"""What a scope's commits add up to. Pure data and functions.

Commits are numbered, and the first worker to add a number wins it. So each was planned on exactly the ledger
that it follows, and replaying needs no rule but their order. docs/architecture.md has the whole protocol.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from tiered_memory.entry import FOREVER, Address, Entry, digest
from tiered_memory.errors import StorageError
from tiered_memory.records import Tier

NAMESPACE_KEY: Final = slice(12)  # the part of a scope's key that its whole namespace shares
_WRITERS: Final = 256
_FEW: Final = 8  # changes, which are worth keeping to tell what they touched


def new_token() -> str:
    return secrets.token_hex(8)


def scope_key(address: Address) -> str:
    return digest(address.namespace)[NAMESPACE_KEY] + address.key


class Counts(NamedTuple):
    """The numbers of a version that a commit can amend, which spares writing its rows again."""

    seq: int = 0
    at: int = 0
    accessed_at: int | None = None
    access_count: int = 0
    reinforcements: int = 0

    @classmethod
    def of(cls, entry: Entry) -> "Counts":
        return cls._make(getattr(entry, name) for name in cls._fields)

    def on(self, entry: Entry) -> Entry:
        return replace(entry, **self._asdict())


class Summary(NamedTuple):
    """What can be told of a scope without loading it."""

    address: Address | None = None  # an empty scope keeps no name
    counts: Mapping[Tier, int] = {}
    oldest: Mapping[Tier, int] = {}  # from when a retention rule counts an age
    due: int = FOREVER  # when consolidation next has work
    last_seq: int = 0

    def after(
        self,
        address: Address,
        removed: Sequence[Entry],
        added: Sequence[Entry],
        kept: Iterable[Entry],
        is_promotable: Callable[[Entry], bool],
    ) -> "Summary":
        """All three are current versions. `kept` is read only if the oldest or the first due has gone."""

        def times(entry: Entry) -> tuple[Tier, int, int]:
            expiry = FOREVER if entry.expires_at is None else entry.expires_at
            due = -FOREVER if is_promotable(entry) else expiry
            return entry.tier, FOREVER if entry.pinned else entry.at, due

        counts = Counter(self.counts)
        counts.subtract(entry.tier for entry in removed)
        counts.update(entry.tier for entry in added)
        oldest, due, candidates = dict(self.oldest), self.due, set(map(times, added))
        for tier, at, own_due in set(map(times, removed)) - candidates:
            # Its writer's settings may have found a short-term memory promotable, though ours do not.
            was_due = own_due == due != FOREVER or (tier, due) == (Tier.SHORT_TERM, -FOREVER)
            if was_due or at == oldest.get(tier):
                oldest, due, candidates = {}, FOREVER, candidates.union(map(times, kept))
                break
        for tier, at, own_due in candidates:
            oldest[tier], due = min(at, oldest.get(tier, at)), min(due, own_due)
        last_seq = max([self.last_seq, *(entry.seq for entry in added)])
        return Summary(address if +counts else None, dict(+counts), oldest, due, last_seq)


class Change(NamedTuple):
    """One commit, as the log holds it. It knows a version only by the id of its row."""

    summary: Summary
    puts: Mapping[str, Counts | None] = {}
    drops: Sequence[str] = ()
    clears: bool = False  # voids the working memories that workers hold for the scope
    fences: bool = False  # the rows that no commit has named so far may be deleted
    pause: float = 0  # seconds for which its writer, who keeps losing, asks for the next number
    writer: str = ""
    token: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Ledger:
    """A scope as of one commit. It never changes."""

    key: str
    generation: str
    number: int = 0
    checkpoint: int = 0  # the number of the latest that we know of
    rows: Mapping[str, Counts | None] = field(default_factory=dict)
    summary: Summary = Summary()  # noqa: RUF009
    cleared: int = 0  # the last commit that cleared
    fenced: int = 0  # the last that fenced
    pause: float = 0
    # The number and the token of each recent writer's last commit, the latest last.
    writers: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    step: tuple[int, Sequence[Change]] = 0, ()  # the number that it was made from, and by what

    def after(self, changes: Sequence[Change]) -> "Ledger":
        if not changes:
            return self
        rows, writers, cleared, fenced = dict(self.rows), dict(self.writers), self.cleared, self.fenced
        for number, change in enumerate(changes, self.number + 1):
            for row in change.drops:
                del rows[row]
            rows.update(change.puts)
            writers.pop(change.writer, None)
            writers[change.writer] = number, change.token
            cleared, fenced = number if change.clears else cleared, number if change.fences else fenced
        return replace(
            self,
            number=number,
            rows=rows,
            summary=change.summary,
            cleared=cleared,
            fenced=fenced,
            pause=change.pause,
            writers=dict(list(writers.items())[-_WRITERS:]),
            step=(self.number, changes if len(changes) <= _FEW else ()),
        )

    def follows(self, other: "Ledger") -> bool:
        """Whether it is the same as the other, or later in the same log."""
        is_later = (self.number, self.checkpoint) >= (other.number, other.checkpoint)
        return is_later and self.generation == other.generation

    def changes_since(self, older: "Ledger") -> Mapping[str, object]:
        """The rows that have been added, amended or dropped."""
        if not older.rows:
            return self.rows
        if self.rows is older.rows:
            return {}
        if self.step[1] and self.step[0] == older.number:
            touched = (row for change in self.step[1] for row in (*change.drops, *change.puts))
            return {row: None for row in touched if self.rows.get(row, ()) != older.rows.get(row, ())}
        return dict(self.rows.items() ^ older.rows.items())

    def holds(self, change: Change, number: int) -> bool:
        """Whether it won that number. Its own row cannot tell: a number is free again once it is deleted."""
        earliest = min(self.writers.values(), default=(0, ""))[0]
        if change.writer not in self.writers and len(self.writers) == _WRITERS and earliest > number:
            raise StorageError("This write stalled for too long to tell whether it was stored.")
        return self.writers.get(change.writer) == (number, change.token)
