"""The store's one door: read a scope's log, fetch its versions, commit to it, and list the scopes."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Final

from tiered_memory.entry import Address, Entry, Vectors
from tiered_memory.errors import StorageError
from tiered_memory.store import codec, log
from tiered_memory.store.codec import Version
from tiered_memory.store.connection import Connection
from tiered_memory.store.control import POLL, Control, Manifest, prefix
from tiered_memory.store.ledger import NAMESPACE_KEY, Change, Counts, Ledger, Summary, new_token, scope_key
from tiered_memory.store.row_cache import RowCache
from tiered_memory.store.table import EVERYTHING, Row, Table
from tiered_memory.threads import pacer

logger = logging.getLogger(__name__)

SHORT_LOG = 32  # commits
_SMALL_WRITE: Final = 4  # rows, which a reader gets in the same answer as their commit
_TRIES: Final = 20  # at a commit that changes nothing


@dataclass(frozen=True)
class Upload:
    """One call's writing, over all its attempts."""

    advance: Callable[[float], object] | None = None  # is told each share of the rows that has been stored
    sent: dict[str, Hashable] = field(default_factory=dict)  # versions by row, which need not be sent again


class Backend:
    """Holds no scope's state and takes no scope's lock: ledgers are passed in and handed back."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.control, self._writer = connection, Control(connection), new_token()
        self.control.read()
        self.row_cache = RowCache(connection.folder, lambda one: one == self.control.latest().generation)
        self._heeded: dict[tuple[Hashable, str], frozenset[str]] = {}  # notices, by collection and namespace
        self._clears: Counter[str] = Counter()  # those of this process, by the scope's key
        # By namespace, for a database that is ours alone, where RAM can stand in for Chroma.
        self._summaries: dict[str, dict[str, Summary]] = {}
        self._listing = threading.Lock()

    @property
    def manifest(self) -> Manifest:
        return self.control.manifest

    # Reading

    def read(self, key: str, known: Ledger | None = None) -> log.News:
        """The scope's ledger now. Given an earlier one, only what followed it is read."""
        while True:
            generation = self.manifest.generation
            ledger = known if known and known.generation == generation else Ledger(key, generation)
            try:
                news = log.read(self.table(ledger), ledger)
            except log.MissingRowsError:
                if self.control.latest().generation == generation:
                    raise
                continue
            self._heed(news)
            if self.control.thawed(fresh=False).generation == generation:
                return news

    def load(self, news: log.News, ids: Sequence[str]) -> dict[str, Version]:
        """The versions with these row ids. One is missing if a later commit has dropped it."""
        ledger, wanted = news.ledger, codec.with_further_rows(ids)
        held = {id: row for id, row in news.rows.items() if row.vector is not None}
        if self.row_cache.is_for(ledger, len(ids)):
            held |= self.row_cache.get(ledger)
        rest = self.table(ledger).get([id for id in wanted if id not in held], EVERYTHING)
        rest = [row for row in rest if row.fields.get("scope") == ledger.key]
        self.row_cache.add(ledger, rest)
        return codec.versions(ids, chain(held.values(), rest))

    def cleared(self, ledger: Ledger) -> Hashable:
        """Changes whenever the scope or its namespace is cleared."""
        return self._clears[ledger.key], self.control.clears[ledger.key[NAMESPACE_KEY]], ledger.cleared

    def summaries(self, namespace: str | None) -> Mapping[Address, Summary]:
        """The scopes that hold a memory. The work grows with their number, and not with their size."""
        key = _namespace_key(namespace)
        with nullcontext() if self.connection.shared else self._listing:
            if (found := self._summaries.get(key)) is None:
                found = self._list(key)
                if not self.connection.shared:
                    self._summaries[key] = found
            named = {one.address: one for one in found.values() if one.address}
        return {address: one for address, one in named.items() if address.namespace == namespace}

    def every_summary(self) -> Mapping[Address, Summary]:
        """The same for all namespaces."""
        return {one.address: one for one in self._list(None).values() if one.address}

    # Writing

    def commit(
        self, ledger: Ledger, change: Change, entries: Sequence[Entry] = (), upload: Upload | None = None
    ) -> tuple[Ledger, dict[str, Version]] | None:
        """Store the entries, and claim the number after the ledger's. None if another commit has won it.

        The entries are invisible until the commit names them, so a change shows whole or not at all.
        A process may have only one commit to a scope in flight, since the ledger records only its last.
        """
        if self._gives_way(ledger):
            return None
        table, filler, token = self.table(ledger), self.placeholder(ledger.generation), new_token()
        sent, advance = (upload.sent, upload.advance) if upload else ({}, None)
        puts, reusable = dict(change.puts), {likeness: row for row, likeness in sent.items()}
        rows: list[Row] = []
        versions: dict[str, Version] = {}
        for number, entry in pacer.paced(enumerate(entries)):
            likeness = ledger.generation, ledger.fenced, Counts().on(entry)
            if row := reusable.pop(likeness, None):
                puts[row] = Counts.of(entry)
            else:
                whole = Version(entry, entry.vectors)
                own = codec.version_rows(f"{token}-{number}", ledger.key, whole, filler)
                rows += own
                puts[row := own[0].id], sent[row] = None, likeness
            versions[row] = Version(replace(entry, vectors=None, row=row), entry.vectors)
        for one in rows if len(rows) <= _SMALL_WRITE else ():
            one.fields["tag"] = codec.commit_id(ledger.key, ledger.number)
        change = change._replace(puts=puts, writer=self._writer, token=token)
        if not ledger.number:
            table.create()
        try:
            claim = codec.commit_rows(ledger, change, filler)
            is_added = table.add([*rows, *claim], advance and (lambda size: advance(size / (len(rows) + 1))))
            if not self._has_won(ledger, change, is_added=is_added):
                return None
        except BaseException:
            with self._listing:
                self._summaries.clear()
            raise
        with self._listing:
            self._summaries.get(ledger.key[NAMESPACE_KEY], {})[ledger.key] = change.summary
        self.row_cache.add(ledger := ledger.after([change]), rows)
        return ledger, versions

    def ask_for_time(self, ledger: Ledger, seconds: float) -> None:
        """Try to have other writers leave us the next number. With nothing to plan, this races them well."""
        for _ in range(_TRIES):
            ledger = self.read(ledger.key, ledger).ledger
            if not ledger.number or self.commit(ledger, Change(ledger.summary, pause=seconds)):
                return

    def discard(self, ledger: Ledger, ids: Sequence[str]) -> bool:
        """Delete versions that no ledger from this one on can name. If that fails, `tidy` does it later."""
        try:
            self.row_cache.discard(ledger, len(ids))
            self.table(ledger).delete(codec.with_further_rows(ids))
        except StorageError as error:
            logger.warning("Rows that are no longer in use could not be deleted yet: %s", error)
            return False
        return True

    def tidy(self, known: Ledger) -> Ledger:
        """Replace the scope's commits with a checkpoint, and delete the versions that nothing names."""
        table, ledger = self.table(known), known
        numbers = {row.id: codec.number_of(row.id) for row in table.scan({"scope": known.key})}
        for _ in range(_TRIES):
            if (ledger := self.read(known.key, ledger).ledger).generation != known.generation:
                return ledger
            live = set(codec.with_further_rows(ledger.rows))
            if not (strays := [id for id, number in numbers.items() if number is None and id not in live]):
                break
            # They may be of a write that is under way. After a fence, it sends them again.
            if fenced := self.commit(ledger, Change(ledger.summary, fences=True)):
                ledger = fenced[0]
                break
        else:
            raise StorageError("Other workers kept writing to the scope first.")
        if ledger.number > ledger.checkpoint:
            table.add(codec.checkpoint_rows(ledger, self.placeholder(ledger.generation)))
        table.delete(strays + [id for id, number in numbers.items() if number and number < ledger.number])
        return replace(ledger, checkpoint=ledger.number)

    def is_long(self, ledger: Ledger, times: int = 1) -> bool:
        """Whether a checkpoint is due. Its cost grows with the scope, so a large one waits longer."""
        return ledger.number - ledger.checkpoint >= times * (SHORT_LOG + len(ledger.rows) // 50)

    def clear_here(self, ledger: Ledger) -> None:
        """Void the scope's working memories in this process."""
        self._clears[ledger.key] += 1

    def clear_namespace(self, namespace: str | None) -> None:
        """Void its working memories in every worker, whatever their scope."""
        self.control.count_clear(_namespace_key(namespace))
        self.give_notice()

    # The whole store

    def give_notice(self) -> None:
        """A collection that is created later needs none: the manifest is read on its first use."""
        if self.connection.shared:
            for table in self.tables(generation := self.control.latest().generation):
                log.give_notice(table, self.placeholder(generation))

    def table(self, ledger: Ledger) -> Table:
        return Table(self.connection, self.manifest.collection(ledger.generation, ledger.key))

    def tables(self, generation: str) -> list[Table]:
        names = self.connection.collections()
        return [Table(self.connection, name) for name in names if name.startswith(prefix(generation))]

    def placeholder(self, generation: str) -> Vectors:
        mark = self.control.embedder(generation)
        assert mark is not None, "the embedder is recorded before a generation's first row"
        return codec.placeholder(len(mark.fingerprint))

    def _heed(self, news: log.News) -> None:
        """The control collection is read on a collection's first use, and after a notice."""
        key = news.ledger.key[NAMESPACE_KEY]
        if self.connection.shared and self._heeded.get((news.collection, key)) != news.notices:
            self.control.read(key)
            if news.collection:
                self._heeded[news.collection, key] = news.notices

    def _list(self, namespace_key: str | None) -> dict[str, Summary]:
        while True:
            generation = self.manifest.generation
            found = dict(chain(*(log.summaries(table, namespace_key) for table in self.tables(generation))))
            if self.control.thawed().generation == generation:
                return found

    def _gives_way(self, ledger: Ledger) -> bool:
        """Whether a writer who asked for the next number has taken it in time."""
        if ledger.pause and self.connection.shared and list(ledger.writers)[-1] != self._writer:
            deadline = time.monotonic() + ledger.pause
            while time.monotonic() < deadline:
                if self.read(ledger.key, ledger).ledger.number > ledger.number:
                    return True
                time.sleep(POLL)
        return False

    def _has_won(self, ledger: Ledger, change: Change, *, is_added: bool) -> bool:
        is_alone = not self.connection.shared and not (manifest := self.manifest).frozen
        if is_added and is_alone and manifest.generation == ledger.generation:
            return True
        after = self.read(ledger.key, ledger).ledger
        if (after.generation, after.number) == (ledger.generation, ledger.number):
            raise StorageError(f"{self.connection.name} took a write, but does not show it.")
        return after.holds(change, ledger.number + 1)


def _namespace_key(namespace: str | None) -> str:
    return scope_key(Address(namespace, None))[NAMESPACE_KEY]
