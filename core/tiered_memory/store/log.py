"""A scope's log, and the ledger that results from replaying it. Pure data and functions.

Writers append commits with no lock, and Chroma puts them in one order. Every worker replays that order by
the same rule, so all agree on which commits count: one is void if, since its writer last read the log,
another has rewritten a memory that it depends on. docs/architecture.md explains the whole protocol.

The log holds no text and no names. It knows a memory by a hash of its id, and its versions by their rows.
"""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Final, Literal, NamedTuple

from tiered_memory.entry import FOREVER, Entry
from tiered_memory.records import Tier

PAGE_COMMITS: Final = 240
PAGE_CHANGES: Final = 2_000
WHOLE_SCOPE: Final = "*"  # among what a commit reads, it stands for every memory, even one not yet added


def new_token() -> str:
    return secrets.token_hex(8)


def memory_key(id: str) -> str:
    return blake2b(id.encode(errors="surrogatepass"), digest_size=10).hexdigest()


class Tally(NamedTuple):
    """What has been counted of a memory since its rows were written. Tallies add up in any order."""

    reinforcements: int = 0
    recalls: int = 0
    said_at: int = -FOREVER
    recalled_at: int = -FOREVER

    @classmethod
    def between(cls, old: Entry, new: Entry) -> "Tally | None":
        """The tally that turns one into the other, if there is one."""
        tally = cls(
            new.reinforcements - old.reinforcements,
            new.access_count - old.access_count,
            -FOREVER if new.at == old.at else new.at,
            -FOREVER if new.accessed_at is None or new.accessed_at == old.accessed_at else new.accessed_at,
        )
        return tally if min(tally[:2]) >= 0 and tally.added_to(old) == new else None

    def added_to(self, entry: Entry) -> Entry:
        if self == NO_TALLY:
            return entry
        recalled_at = max(self.recalled_at, -FOREVER if entry.accessed_at is None else entry.accessed_at)
        return replace(
            entry,
            reinforcements=entry.reinforcements + self.reinforcements,
            access_count=entry.access_count + self.recalls,
            at=max(entry.at, self.said_at),
            accessed_at=None if recalled_at == -FOREVER else recalled_at,
        )

    def plus(self, other: "Tally") -> "Tally":
        return Tally(
            self.reinforcements + other.reinforcements,
            self.recalls + other.recalls,
            max(self.said_at, other.said_at),
            max(self.recalled_at, other.recalled_at),
        )

    def since(self, earlier: "Tally") -> "Tally":
        if self == earlier:
            return NO_TALLY
        return Tally(
            self.reinforcements - earlier.reinforcements,
            self.recalls - earlier.recalls,
            -FOREVER if self.said_at == earlier.said_at else self.said_at,
            -FOREVER if self.recalled_at == earlier.recalled_at else self.recalled_at,
        )


NO_TALLY: Final = Tally()


class Line(NamedTuple):
    """One memory in a ledger: where its versions are, and enough about it to count it and look after it."""

    rows: tuple[str, ...]  # one for each version, in order
    tier: Tier
    at: int  # from when a retention rule counts its age
    due: int  # when consolidation next has work on it
    tally: Tally = NO_TALLY  # to add to its current version. In a commit, what the rows already include

    @classmethod
    def of(cls, rows: Iterable[str], current: Entry, *, promotable: bool, tally: Tally = NO_TALLY) -> "Line":
        due = -FOREVER if promotable else FOREVER if current.expires_at is None else current.expires_at
        return cls(tuple(rows), current.tier, FOREVER if current.pinned else current.at, due, tally)


class Summary(NamedTuple):
    """What can be told of a scope without loading it."""

    counts: Mapping[Tier, int] = {}
    oldest: Mapping[Tier, int] = {}
    due: int = FOREVER
    row: str | None = None  # of any one of its memories, from which the scope's name can be read

    @classmethod
    def of(cls, lines: Mapping[str, Line]) -> "Summary":
        return cls().after([], list(lines.values()), lines)

    def after(self, removed: Sequence[Line], added: Sequence[Line], lines: Mapping[str, Line]) -> "Summary":
        counts = Counter(self.counts)
        counts.subtract(line.tier for line in removed)
        counts.update(line.tier for line in added)
        oldest, due = dict(self.oldest), self.due
        candidates: Iterable[Line] = added
        if any(line.at == oldest[line.tier] != FOREVER or line.due == due != FOREVER for line in removed):
            oldest, due, candidates = {}, FOREVER, lines.values()
        for _, tier, at, line_due, _ in candidates:
            if at <= oldest.get(tier, FOREVER):
                oldest[tier] = at
            if line_due < due:
                due = line_due
        return Summary(dict(+counts), oldest, due, next((line.rows[0] for line in lines.values()), None))


class CommitRecord(NamedTuple):
    """One change to a scope, as the log holds it. All of it counts, or none."""

    puts: Mapping[str, Line | None] = {}  # None deletes the memory
    tallies: Mapping[str, Tally] = {}
    reads: Sequence[str] = ()  # further memories that it depends on
    last_seq: int = 0
    clears: bool = False  # voids the working memories that workers hold for the scope
    fences: bool = False  # voids every commit that was planned before it
    seals: bool = False  # ends its page, even if it is void
    # Where its writer stood in the page.
    token: str = ""
    position: int = 0
    notices: int = 0

    @property
    def keys(self) -> list[str]:
        return [*self.puts, *self.tallies, *self.reads]


class Notice(NamedTuple):
    """A word to every scope of a collection, in the same order as their commits. It voids those in flight."""

    kind: Literal["freeze", "thaw", "clear"]
    manifest: int = 0  # a thaw ends the freezes up to this manifest's


@dataclass(frozen=True, slots=True, eq=False)
class Ledger:
    """A scope as of one point in its log. It never changes."""

    scope_key: str
    namespace_key: str
    generation: str
    lines: Mapping[str, Line] = field(default_factory=dict)
    summary: Summary = Summary()  # noqa: RUF009
    last_seq: int = 0
    cleared: str = ""  # the last commit that cleared
    fenced: str = ""  # the last that fenced
    namespace_clears: int = 0
    notices: int = 0
    frozen_by: int = -1
    thawed_by: int = -1
    has_collection: bool = False
    # The pages since the checkpoint, and the commits in each that counted.
    checkpoint: int = 0
    counted: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    # The open page: its commits, and the position of the last to touch, to rewrite or to fence.
    page: int = 0
    position: int = 0
    touched: Mapping[str, int] = field(default_factory=dict)
    rewritten: Mapping[str, int] = field(default_factory=dict)
    fence: int = -1
    rows: tuple[str, ...] = ()  # the ids of the page's rows, notices and all, as far as they have been read

    @property
    def version(self) -> tuple[int, int, int, int, bool]:
        """Later ledgers of a scope and generation compare greater."""
        return (
            self.page,
            self.position,
            self.notices,
            self.namespace_clears,
            self.has_collection,
        )

    @property
    def is_frozen(self) -> bool:
        return self.frozen_by > self.thawed_by

    def changes_since(self, older: "Ledger") -> list[str]:
        """The keys of the memories that may differ."""
        if self.lines is older.lines:
            return []
        if (self.generation, self.page) == (older.generation, older.page):
            return [key for key, position in self.touched.items() if position >= older.position]
        gone = [key for key in older.lines if key not in self.lines]
        return gone + [key for key, line in self.lines.items() if older.lines.get(key) != line]

    def agrees_with(self, older: "Ledger", keys: Iterable[str]) -> bool:
        """Whether what was planned on `older`, from these memories, would be planned the same way now."""
        return (
            (self.generation, self.fenced, self.namespace_clears)
            == (older.generation, older.fenced, older.namespace_clears)
        ) and (self.lines is older.lines or all(self._agrees_on(key, older) for key in keys))

    def _agrees_on(self, key: str, older: "Ledger") -> bool:
        if key == WHOLE_SCOPE:
            return self.agrees_with(older, self.changes_since(older))
        return self.rows_of(key) == older.rows_of(key)

    def rows_of(self, key: str) -> tuple[str, ...]:
        return line.rows if (line := self.lines.get(key)) else ()

    def placed(self, commit: CommitRecord) -> CommitRecord:
        """The commit as the next of this page."""
        is_full = self.position + 1 >= PAGE_COMMITS or len(self.touched) + len(commit.puts) >= PAGE_CHANGES
        return commit._replace(
            token=new_token(), position=self.position, notices=self.notices, seals=commit.seals or is_full
        )

    def after(self, events: Iterable[CommitRecord | Notice], rows: Sequence[str] = ()) -> "Ledger":
        """Replay what follows in the open page, up to its seal. `rows` are the ids that held the events."""
        replay = _Replay(self)
        for event in events:
            if isinstance(event, Notice):
                replay.notice(event)
            else:
                replay.commit(event)
                if event.seals:
                    turned = {"position": 0, "touched": {}, "rewritten": {}, "fence": -1, "rows": ()}
                    return replace(replay.result(), page=self.page + 1, **turned)  # type: ignore[arg-type]
        return replace(replay.result(), rows=(*self.rows, *rows))


class _Replay:
    """A ledger while it is brought up to date, so that its tables are copied once for many commits."""

    def __init__(self, start: Ledger) -> None:
        self._start, self._position, self._fence = start, start.position, start.fence
        self._touched, self._rewritten = dict(start.touched), dict(start.rewritten)
        self._changed: dict[str, Line | None] = {}
        self._counted: list[str] = []
        self._last_seq, self._cleared, self._fenced = start.last_seq, start.cleared, start.fenced
        self._marks = {"freeze": start.frozen_by, "thaw": start.thawed_by, "clear": 0}
        # Every page begins with the notices that earlier pages had.
        self._notices_read = max(len(start.rows) - start.position, 0)

    def notice(self, notice: Notice) -> None:
        self._notices_read += 1
        self._marks[notice.kind] = max(self._marks[notice.kind], notice.manifest)

    def commit(self, commit: CommitRecord) -> None:
        if self._counts(commit):
            self._apply(commit)
        self._position += 1

    def result(self) -> Ledger:
        start, lines, summary = self._start, self._start.lines, self._start.summary
        if self._changed:
            lines = dict(lines)
            removed, added = [], []
            for key, line in self._changed.items():
                old = lines.get(key)
                if line:
                    lines[key] = line
                elif old:
                    del lines[key]
                if not (old and line and old[1:4] == line[1:4]):
                    removed += [old] if old else []
                    added += [line] if line else []
            summary = summary.after(removed, added, lines)
        return replace(
            start,
            lines=lines,
            summary=summary,
            last_seq=self._last_seq,
            cleared=self._cleared,
            fenced=self._fenced,
            notices=self._notices,
            frozen_by=self._marks["freeze"],
            thawed_by=self._marks["thaw"],
            counted={**start.counted, start.page: (*start.counted.get(start.page, ()), *self._counted)},
            position=self._position,
            touched=self._touched,
            rewritten=self._rewritten,
            fence=self._fence,
        )

    @property
    def _notices(self) -> int:
        return max(self._start.notices, self._notices_read)

    def _counts(self, commit: CommitRecord) -> bool:
        return (
            commit.notices == self._notices
            and self._fence < commit.position
            and all(self._rewritten.get(key, -1) < commit.position for key in commit.keys)
        )

    def _apply(self, commit: CommitRecord) -> None:
        for key, line in commit.puts.items():
            if line and (old := self._line(key)):  # what others counted while it was rewritten is kept
                line = line._replace(tally=old.tally.since(line.tally))
            self._changed[key] = line
            self._touched[key] = self._rewritten[key] = self._rewritten[WHOLE_SCOPE] = self._position
        for key, tally in commit.tallies.items():
            if old := self._line(key):
                self._changed[key] = old._replace(tally=old.tally.plus(tally))
                self._touched[key] = self._position
        self._last_seq = max(self._last_seq, commit.last_seq)
        self._counted.append(commit.token)
        if commit.clears:
            self._cleared = commit.token
        if commit.fences:
            self._fenced, self._fence = commit.token, self._position

    def _line(self, key: str) -> Line | None:
        return self._changed[key] if key in self._changed else self._start.lines.get(key)
