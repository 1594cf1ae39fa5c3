"""The store's one door: read a scope's log, fetch its versions, commit to it, and list the scopes."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Final, NamedTuple

from tiered_memory.entry import Address, Entry, Vectors, digest
from tiered_memory.errors import StorageError
from tiered_memory.store import codec
from tiered_memory.store.codec import LogId, Receipt, Version
from tiered_memory.store.connection import Connection
from tiered_memory.store.control import Control, Manifest, Task, prefix
from tiered_memory.store.log import CommitRecord, Ledger, Notice, Summary, new_token
from tiered_memory.store.row_cache import RowCache
from tiered_memory.store.table import WHOLE_ANSWER, Row, Table

logger = logging.getLogger(__name__)

_OVERLAP: Final = 3  # rows of a page that are read again, to see that it has not been deleted
_LONGEST_PAUSE: Final = 600.0  # seconds for which a writer waits for a compaction
_SAMPLES: Final = 16
_RECEIPTS: Final = 250  # in one request


class Outcome(NamedTuple):
    """Whether a commit counted, and the latest ledger either way."""

    counted: bool
    ledger: Ledger


class _PageGoneError(Exception):
    """The page was deleted after a checkpoint."""


class _MovedError(Exception):
    """The store has moved to another generation."""


class Backend:
    """Holds no scope's state and takes no scope's lock: ledgers are passed in and handed back."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.control = connection, Control(connection)
        self.manifest = self.control.read()[0]
        self.row_cache = RowCache(connection.folder, lambda one: one == self.latest_manifest().generation)
        # For a collection and a namespace: its notices when the manifest was last read, and the clears then.
        self._checked: dict[tuple[Hashable, str], tuple[int, int]] = {}
        # The rest serves a database that is ours alone, where RAM can stand in for Chroma.
        self._clears: Counter[str] = Counter()
        self._summaries: dict[str, dict[Address, Summary]] = {}
        self._gate = threading.Condition()
        self._writers = self._writes = 0
        self._task: Task | None = None

    # Reading

    def read(self, address: Address, known: Ledger | None = None) -> Ledger:
        """The scope's ledger now. Given an earlier one, only what followed it is read."""
        return self.read_by_key(address.key, digest(address.namespace), known)

    def read_by_key(self, scope_key: str, namespace_key: str, known: Ledger | None = None) -> Ledger:
        ledger = known if self.connection.shared else None
        while True:
            if ledger is None or ledger.generation != self.manifest.generation:
                ledger = Ledger(scope_key, namespace_key, self.manifest.generation)
            try:
                page, ledger = ledger.page, self._read_page(ledger)
                if ledger.page == page:
                    return ledger
            except _PageGoneError:
                ledger = self._checkpoint(ledger)
            except _MovedError:
                ledger = None

    def fetch(self, ledger: Ledger, ids: Sequence[str]) -> dict[str, Version]:
        """The versions with these row ids. One is missing if a later commit has dropped it."""
        return codec.versions(ids, self._rows(ledger, codec.with_passages(ids)))

    def load(self, ledger: Ledger, ids: Sequence[str]) -> dict[str, Version]:
        """Like `fetch`, but through the row cache if they are many."""
        if not self.row_cache.is_for(ledger, len(ids)):
            return self.fetch(ledger, ids)
        cached = self.row_cache.get(ledger, set(wanted := codec.with_passages(ids)))
        rest = self._cached_now(ledger, [id for id in wanted if id not in cached])
        return codec.versions(ids, chain(cached.values(), rest))

    def cleared(self, ledger: Ledger) -> Hashable:
        """Changes whenever the scope or its namespace is cleared."""
        here = self._clears[ledger.scope_key] + self._clears[ledger.namespace_key]
        return here, ledger.namespace_clears, ledger.cleared

    def summaries(self, namespace: str | None) -> Mapping[Address, Summary]:
        """The scopes that hold a memory. The work grows with their number, and not with their size."""
        key = digest(namespace)
        with self._gate:
            if key in self._summaries:
                return dict(self._summaries[key])
            writes = None if self._writers else self._writes
        while True:
            generation = self.latest_manifest().generation
            found = dict(pair for table in self.tables(generation) for pair in self._summarise(table, key))
            if self.latest_manifest().generation == generation:
                break
        with self._gate:
            if not self.connection.shared and writes == self._writes:
                self._summaries[key] = dict(found)
        return found

    def latest_manifest(self) -> Manifest:
        return self.adopt(self.control.read()[0]) if self.connection.shared else self.manifest

    def adopt(self, manifest: Manifest) -> Manifest:
        with self._gate:
            if manifest.number > self.manifest.number or manifest.store != self.manifest.store:
                self.manifest = manifest
            return self.manifest

    def table(self, ledger: Ledger) -> Table:
        return Table(self.connection, self.manifest.collection(ledger.generation, ledger.scope_key))

    def tables(self, generation: str) -> list[Table]:
        names = self.connection.collections()
        return [Table(self.connection, name) for name in names if name.startswith(prefix(generation))]

    # Writing

    def commit(
        self,
        address: Address,
        planned_on: Ledger,
        latest: Ledger,
        commit: CommitRecord,
        versions: Mapping[str, Entry],
        cleared: Hashable = None,
        advance: Callable[[float], object] | None = None,
    ) -> Outcome:
        """Store the versions under their row ids, and append the commit unless it conflicts with another.

        The versions are invisible until the commit counts, so a change of any size shows whole or not at all.
        With `cleared`, it also conflicts with any clear since that was taken.
        """
        with self._writing(address) as summarise:
            ledger, is_sent = latest, False
            while True:
                ledger = self._writable(ledger)
                if not ledger.agrees_with(planned_on, commit.keys) or cleared not in (
                    None,
                    self.cleared(ledger),
                ):
                    if is_sent and ledger.generation == planned_on.generation:
                        self.discard(ledger, codec.with_passages(versions))
                    return Outcome(False, ledger)
                placed, vector = ledger.placed(commit), self.placeholder(ledger.generation)
                expected = ledger.after([placed])
                unsent = () if is_sent else _version_rows(address, versions, len(vector), advance)
                rows, is_sent = (
                    chain(unsent, codec.commit_rows(ledger, placed, expected.summary, vector)),
                    True,
                )
                if not self.table(ledger).add(rows):  # the collection has been dropped
                    ledger, is_sent = self.read(address, ledger), False
                elif not self.connection.shared:
                    summarise(expected.summary)
                    ledger = expected
                    break
                else:
                    counted, ledger = self._outcome(ledger, placed)
                    if counted:
                        break
                    ledger = self.read(address, ledger)
        if self.row_cache.is_for(ledger, len(versions)) and ledger.generation == planned_on.generation:
            self.row_cache.add(ledger, _version_rows(address, versions, len(vector), None))
        return Outcome(True, ledger)

    def discard(self, ledger: Ledger, ids: Sequence[str]) -> bool:
        """Delete rows that no ledger from this one on can name. If that fails, `tidy` does it later."""
        try:
            self.row_cache.discard(ledger, len(ids))
            self.table(ledger).delete(ids)
        except StorageError as error:
            logger.warning("Rows that are no longer in use could not be deleted yet: %s", error)
            return False
        return True

    def tidy(self, address: Address, ledger: Ledger) -> Ledger:
        """Delete the scope's rows that nothing names, and replace its full pages with a checkpoint."""
        table, generation = self.table(ledger), ledger.generation
        # These were added before the fence, so any that its ledger lacks can never be committed.
        if not (ids := [row.id for row in table.scan(codec.in_scope(ledger.scope_key))]):
            return ledger
        fence, outcome = CommitRecord(fences=True, seals=self.is_long(ledger)), Outcome(False, ledger)
        while not outcome.counted:
            outcome = self.commit(address, outcome.ledger, outcome.ledger, fence, {})
        if (ledger := outcome.ledger).generation != generation:
            return ledger
        if fence.seals and not ledger.position and ledger.checkpoint < ledger.page:
            ledger = self._save_checkpoint(ledger)
        live = set(codec.with_passages(row for line in ledger.lines.values() for row in line.rows))
        table.delete(
            [id for id in ids if (log.page < ledger.checkpoint if (log := LogId.of(id)) else id not in live)]
        )
        if self.row_cache.is_for(ledger, len(live)):
            self._update_row_cache(ledger, live)
        return ledger

    def is_long(self, ledger: Ledger, times: int = 1) -> bool:
        """Whether a checkpoint is due. Its cost grows with the scope, so a large one waits longer."""
        return ledger.page - ledger.checkpoint >= min(times + len(ledger.lines) // 10_000, _RECEIPTS // 2)

    def clear_here(self, ledger: Ledger) -> None:
        """Void the scope's working memories in this process."""
        self._clears[ledger.scope_key] += 1

    def clear_namespace(self, namespace: str | None) -> None:
        """Void its working memories in every worker, whatever their scope."""
        key, token = digest(namespace), new_token()
        if self.connection.shared:
            self.control.add(key, f"clear.{token}")
            self.announce(Notice("clear"), key, token)
        else:
            with self.pausing_writers("compact"):
                self._clears[key] += 1

    def announce(self, notice: Notice, namespace_key: str = codec.EVERY_NAMESPACE, token: str = "0") -> None:
        """A collection that is created later needs no notice: the manifest is read on its first use."""
        generation = self.latest_manifest().generation
        for table in self.tables(generation):
            table.add_at_once([codec.notice_row(notice, namespace_key, self.placeholder(generation), token)])

    def placeholder(self, generation: str) -> Vectors:
        mark = self.control.embedder(generation)
        assert mark is not None, "the embedder is recorded before a generation's first row"
        return codec.placeholder(len(mark.fingerprint))

    @contextmanager
    def pausing_writers(self, task: Task) -> Iterator[None]:
        """Those of this process. Other processes are paused by the manifest, and by a notice."""
        with self._gate:
            self._gate.wait_for(lambda: not self._task)
            self._task = task
        try:
            with self._gate:
                self._gate.wait_for(lambda: not self._writers)
            yield
        finally:
            with self._gate:
                self._task = None
                self._gate.notify_all()

    @contextmanager
    def _writing(self, address: Address) -> Iterator[Callable[[Summary], None]]:
        key = digest(address.namespace)

        def summarise(summary: Summary) -> None:
            with self._gate:
                known = self._summaries.get(key, {})
                known[address] = summary
                if not summary.counts:
                    del known[address]

        with self._gate:
            self._gate.wait_for(lambda: self._task != "compact")
            if self._task:
                raise _reembedding()
            self._writers, self._writes = self._writers + 1, self._writes + 1
        try:
            yield summarise
        except BaseException:
            self._summaries.pop(key, None)
            raise
        finally:
            with self._gate:
                self._writers -= 1
                self._gate.notify_all()

    def _writable(self, ledger: Ledger) -> Ledger:
        """The ledger, or a later one, once its collection exists and the store takes writes."""
        deadline = time.monotonic() + _LONGEST_PAUSE
        while (
            not ledger.has_collection
            or ledger.is_frozen
            or self.manifest.task
            or ledger.generation != self.manifest.generation
        ):
            manifest = self.latest_manifest()
            if manifest.task == "reembed" and self.connection.shared:
                raise _reembedding()
            if manifest.task and self.connection.shared and self.connection.may_be_compacting():
                if time.monotonic() > deadline:
                    raise StorageError("The store is being compacted. If that was interrupted, run it again.")
                time.sleep(0.1)
                continue
            if manifest.task:  # whose process has died
                self.adopt(self.control.follow(manifest, task=None))
            elif ledger.generation == manifest.generation and ledger.is_frozen:
                thaw, vector = Notice("thaw", manifest.number), self.placeholder(ledger.generation)
                self.table(ledger).add_at_once([codec.notice_row(thaw, codec.EVERY_NAMESPACE, vector)])
            elif ledger.generation == manifest.generation:
                self.table(ledger).create()
            ledger = self.read_by_key(ledger.scope_key, ledger.namespace_key, ledger)
        return ledger

    def _outcome(self, ledger: Ledger, commit: CommitRecord) -> Outcome:
        """Read the page up to our own commit, or its receipt if we were so slow that the page is gone."""
        try:
            after = self._read_page(ledger, commit.token)
            return Outcome(commit.token in after.counted.get(ledger.page, ()), after)
        except (_PageGoneError, _MovedError):
            pass
        while True:
            after = self.read_by_key(ledger.scope_key, ledger.namespace_key)
            page = ledger.page if after.generation == ledger.generation else 0
            rows = self.table(after).get([codec.receipt_id(ledger.scope_key, page)])
            if self.latest_manifest().generation == after.generation:
                break
        receipt = codec.receipt(rows[0]) if rows else Receipt(ledger.generation, ledger.page, ())
        if receipt.generation != ledger.generation or receipt.page > ledger.page:
            raise StorageError("The store was rewritten during this call, which may or may not be stored.")
        return Outcome(commit.token in receipt.tokens, after)

    def _save_checkpoint(self, ledger: Ledger) -> Ledger:
        vector, key = self.placeholder(ledger.generation), ledger.scope_key
        *parts, head = codec.checkpoint_rows(ledger, vector)
        receipts = [
            codec.receipt_row(key, page, Receipt(ledger.generation, page, ledger.counted[page]), vector)
            for page in range(ledger.checkpoint, ledger.page)
        ]
        # A receipt sends readers to the checkpoint, and a checkpoint lets any worker delete earlier pages.
        self.table(ledger).add(parts)
        self.table(ledger).add_at_once([head, *receipts])
        return replace(ledger, checkpoint=ledger.page, counted={})

    # The versions' rows

    def _rows(self, ledger: Ledger, ids: Sequence[str]) -> list[Row]:
        rows = self.table(ledger).get(ids, texts=True, vectors=True)
        return [row for row in rows if row.fields.get("scope") == ledger.scope_key]

    def _cached_now(self, ledger: Ledger, ids: Sequence[str]) -> list[Row]:
        rows = self._rows(ledger, ids)
        if self.row_cache.is_for(ledger, len(rows)):
            self.row_cache.add(ledger, rows)
        return rows

    def _update_row_cache(self, ledger: Ledger, live: set[str]) -> None:
        """Add what small writes have stored. A cache that is mostly dead rows is begun again."""
        if len(cached := self.row_cache.ids(ledger)) > 2 * len(live):
            self.row_cache.discard(ledger, len(cached))
            cached = []
        if self.row_cache.is_for(ledger, len(lacking := live.difference(cached))):
            self._cached_now(ledger, list(lacking))

    # The log's rows

    def _read_page(self, ledger: Ledger, awaited: str = "") -> Ledger:
        """Nothing is replayed until the end is reached, since a receipt there voids all that was read."""
        table, ids, new = self.table(ledger), list(ledger.rows), list[Row]()
        while True:
            known = ids[-_OVERLAP:]
            identity, rows = table.page(
                codec.in_page(ledger), len(ids) - len(known), self.connection.read_size
            )
            fresh = rows[len(known) :]
            if [row.id for row in rows[: len(known)]] != known or any(r.id.endswith("receipt") for r in rows):
                self._check(ledger, identity)
                raise _PageGoneError
            ids += [row.id for row in fresh]
            new += fresh
            if not fresh or (len(rows) < WHOLE_ANSWER and any(row.id.endswith(awaited) for row in new)):
                break
        if awaited:  # a writer stops at its own commit, and so learns exactly what that did
            if not (places := [place for place, row in enumerate(new) if row.id.endswith(awaited)]):
                self._check(ledger, None)
                raise StorageError(f"{self.connection.name} took a write, but does not show it.")
            del new[places[0] + 1 :]
        if new:
            events = (
                codec.notice(row.id)
                if codec.is_notice(row.id)
                else codec.commit(row, self._parts(ledger, row))
                for row in new
            )
            ledger = ledger.after(events, [row.id for row in new])
        state = identity is not None, self._check(ledger, identity)
        if state != (ledger.has_collection, ledger.namespace_clears):
            ledger = replace(ledger, has_collection=state[0], namespace_clears=state[1])
        return ledger

    def _check(self, ledger: Ledger, collection: Hashable) -> int:
        """Raise if the store has moved. The manifest is read on a collection's first use, and after a notice.

        Returns how often the namespace has been cleared.
        """
        notices, clears = self._checked.get((collection, ledger.namespace_key), (-1, 0))
        if self.connection.shared and (notices < ledger.notices or ledger.is_frozen or self.manifest.task):
            manifest, clears = self.control.read(ledger.namespace_key)
            self.adopt(manifest)
            if collection is not None:
                self._checked[collection, ledger.namespace_key] = ledger.notices, clears
        if ledger.generation != self.manifest.generation:
            raise _MovedError
        return max(clears, ledger.namespace_clears)

    def _checkpoint(self, stale: Ledger) -> Ledger | None:
        """The latest one. None if it has just been replaced, or the store has moved."""
        blank = Ledger(stale.scope_key, stale.namespace_key, stale.generation)
        rows = self.table(stale).scan(codec.checkpoints_of(stale.scope_key), fields=True)
        if rows:
            row = max(rows, key=lambda row: int(row.id.split(".")[1]))
            try:
                ledger = codec.checkpoint(blank, row, self._parts(stale, row))
            except _PageGoneError:
                rows = self.table(stale).get([row.id])
            else:
                if ledger.page > stale.page:
                    return ledger
            if not rows:
                return None
        if self.latest_manifest().generation != stale.generation:
            return None
        raise StorageError(
            f"Rows of a scope's log are missing from {self.connection.name}. Was the store restored or "
            "edited while it was open? Open it again."
        )

    def _parts(self, ledger: Ledger, row: Row) -> list[Row]:
        ids = codec.part_ids(row)
        if len(parts := self.table(ledger).get(ids)) < len(ids):
            raise _PageGoneError
        return parts

    def _summarise(self, table: Table, namespace_key: str) -> Iterator[tuple[Address, Summary]]:
        """A commit's summary is right if its writer had seen the whole log. Otherwise the log is replayed."""
        last = _last_words(row.id for row in table.scan(codec.in_namespace(namespace_key)))
        rows = table.get([id for id in last.values() if id])
        summaries = {row.fields["scope"]: codec.summary(row) for row in rows}
        samples = [summary.row for summary in summaries.values() if summary.row]
        named = codec.versions(samples, table.get(samples))
        for key in last:
            summary = summaries.get(key)
            while summary is None or (summary.row and summary.row not in named):
                ledger = self.read_by_key(key, namespace_key)
                # Several, so that a worker that keeps forgetting cannot always be one step ahead.
                ids = [line.rows[0] for line in ledger.lines.values()]
                is_lost = summary is not None and summary.row == ledger.summary.row
                named |= (found := self.fetch(ledger, ids if is_lost else ids[:: len(ids) // _SAMPLES + 1]))
                summary = ledger.summary._replace(
                    row=next(iter(found), None if is_lost else ledger.summary.row)
                )
            if summary.row:
                yield named[summary.row].address, summary


def _version_rows(
    address: Address,
    versions: Mapping[str, Entry],
    dimensions: int,
    advance: Callable[[float], object] | None,
) -> Iterator[Row]:
    for id, entry in versions.items():
        yield from codec.version_rows(id, address, entry, dimensions)
        if advance:
            advance(1 / len(versions))


def _last_words(ids: Iterable[str]) -> dict[str, str | None]:
    """For each scope, the row that holds its summary, or None if none can be trusted."""
    last: dict[str, tuple[int, int, str | None]] = {}  # the page, the commits in it, and the row
    notices = 0
    for id in ids:
        if not (log := LogId.of(id)):
            notices += 1
            continue
        page, commits, _ = last.get(log.scope_key, (-1, 0, None))
        if log.page > page:
            last[log.scope_key] = page, commits, _ = log.page, 0, id
        if log.page == page and log.kind == "commit":
            saw_all = log.rest[:2] == [str(commits), str(notices)]
            last[log.scope_key] = page, commits + 1, id if saw_all else None
    return {key: id for key, (_, _, id) in last.items()}


def _reembedding() -> StorageError:
    return StorageError(
        "The store is being re-embedded, and takes no writes until that is done. "
        "If it was interrupted, call reembed() again."
    )
