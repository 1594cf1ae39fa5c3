"""The way to one Chroma database. Every call goes through `run`, which turns failures into our errors."""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Final, TypeVar

import httpx
from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection
from chromadb.errors import ChromaError, NotFoundError

from tiered_memory.errors import StorageError, TieredMemoryError
from tiered_memory.store.internals import PrivateClient

T = TypeVar("T")

CLOUD_BATCH: Final = 300  # the most rows that Chroma Cloud takes or gives at once
# An embedded engine holds the GIL while it works, so these keep each call to a few hundredths of a second.
EMBEDDED_READ: Final = 400
EMBEDDED_WRITE: Final = 36
_RATE_LIMIT: Final = ("rate limit", "rate-limit", "rate_limit", "ratelimit", "too many requests")
_SHORT_ANSWER: Final = 32  # rows: no server cuts an answer to fewer
_LISTING: Final = 100  # the most collections that Chroma Cloud lists at once
# Rows between two flushes of a vector index. Every write reads the unflushed rows again, so more are slower.
# With fewer, a crash is far likelier to fall in a flush and damage the index.
SYNC_THRESHOLD: Final = 100
_INDEX: Final[Any] = {
    "sync_threshold": SYNC_THRESHOLD,
    # In any other space, Chroma saves uninitialised RAM as the vectors' lengths, and erased text with it.
    "space": "cosine",
    # We search in RAM, so Chroma's graph is never walked, and a thin one is quicker to build.
    "ef_construction": 16,
    "max_neighbors": 8,
}


class Connection(ABC):
    shared = True
    """Whether others may write to the database while we have it open."""
    folder: Path | None = None
    """Where its files are, if we may keep ours beside them."""
    read_size = write_size = CLOUD_BATCH
    answer_size: int | None = CLOUD_BATCH
    """The most rows that a filter may be asked for, if there is a limit."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self._client: ClientAPI | None = None
        self._collections: dict[str, Collection] = {}
        self._closed, self._longest_answer = False, _SHORT_ANSWER
        self._lock = threading.RLock()

    @property
    def can_scrub(self) -> bool:
        """Whether we can reach every byte that it keeps."""
        return self.folder is not None or not self.shared

    def run(self, action: Callable[[ClientAPI], T], collection: str | None = None) -> T:
        """`action` must be safe to repeat: it is tried again for as long as `_recover` sees a way."""
        deadline = time.monotonic() + self.timeout
        attempts, refusals = count(1), count()
        # An embedded engine may be restarted, which no other call must be caught in.
        alone: AbstractContextManager[Any] = nullcontext() if self.shared else self._lock
        with alone:
            while True:
                try:
                    return action(self._connected())
                except TieredMemoryError:
                    raise
                except BaseException as error:
                    # A panic in Chroma's Rust code is not an Exception.
                    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                        raise
                    if _is_rate_limit(error):
                        pause = random.uniform(0.5, 1) * min(0.05 * 2 ** next(refusals), 2)
                        if time.monotonic() + pause > deadline:
                            raise StorageError(self._describe(error)) from error
                        time.sleep(pause)
                        continue
                    self._collections.clear()
                    if not self._recover(error, next(attempts), collection):
                        raise StorageError(self._describe(error)) from error

    def use(
        self, name: str, action: Callable[[Collection], T], *, writes: bool = False, create: bool = False
    ) -> T | None:
        """Run `action` on a collection. Gives None if there is none, and we may not create it."""

        def on_collection(client: ClientAPI) -> T | None:
            collection = self._collections.get(name) or find(client, name, create=create)
            if collection is None:
                return None
            self._collections[name] = collection
            return action(collection)

        return self.run(on_collection, name)

    def forget_handles(self) -> None:
        """A handle follows its collection through a renaming, and we want the one that has the name."""
        self._collections.clear()

    def drop(self, names: list[str]) -> None:
        for name in names:
            self._collections.pop(name, None)
            self.run(partial(_drop, name))

    def collections(self) -> list[str]:
        """Chroma lists many only in pages, which a deletion shifts. So they are checked against its count."""
        names = self.run(partial(_list, self.answer_size and _LISTING, 0))
        while self.answer_size and len(names) >= _LISTING:
            total = self.run(lambda client: client.count_collections())
            pages = (self.run(partial(_list, _LISTING, start)) for start in range(0, total, _LISTING))
            if len(found := set().union(*pages)) >= total:
                return sorted(found)
        return sorted(names)

    def is_whole(self, rows: int) -> bool:
        """Of an answer with so many. A server may have a lower limit than ours, so the longest is suspect."""
        self._longest_answer = max(self._longest_answer, rows)
        return self.answer_size is None or rows < self._longest_answer

    def reserve(self, size: int) -> None:  # noqa: B027
        """Raise unless there is room to write about this many bytes."""

    def scrub(self) -> None:  # noqa: B027
        """Remove from the database's files all that is left of dropped collections."""

    def is_current(self) -> bool:
        """Whether opening the same location again would lead to this database."""
        return not self._closed

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    @abstractmethod
    def _connect(self) -> ClientAPI: ...

    def _recover(self, error: BaseException, attempt: int, collection: str | None) -> bool:
        """Mend what can be mended, and say whether to try again."""
        return attempt == 1 and isinstance(error, NotFoundError)  # a collection that we had cached is gone

    def _describe(self, error: BaseException) -> str:
        return f"Chroma failed on {self.name}: {error}"

    def _connected(self) -> ClientAPI:
        with self._lock:
            if self._closed:
                raise StorageError(f"The store at {self.name} is closed.")
            if self._client is None:
                self._client = self._connect()
            return self._client

    def _disconnect(self) -> None:
        with self._lock:
            client, self._client = self._client, None
            self._collections.clear()
            if isinstance(client, PrivateClient):
                client.close()


def find(client: ClientAPI, name: str, *, create: bool = False) -> Collection | None:
    if create:
        return client.get_or_create_collection(name, configuration={"hnsw": _INDEX}, embedding_function=None)
    try:
        return client.get_collection(name, embedding_function=None)
    except NotFoundError:
        return None


def _is_rate_limit(error: BaseException) -> bool:
    """Chroma's client turns the answers that it does not know into a bare Exception with their text."""
    cause, text = error.__context__, str(error).lower()
    status = cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else 0
    code = error.code() if isinstance(error, ChromaError) else status
    return code == httpx.codes.TOO_MANY_REQUESTS or any(words in text for words in _RATE_LIMIT)


def _list(limit: int | None, offset: int, client: ClientAPI) -> set[str]:
    return {collection.name for collection in client.list_collections(limit, offset or None)}


def _drop(name: str, client: ClientAPI) -> None:
    with suppress(NotFoundError):
        client.delete_collection(name)


class InRam(Connection):
    shared = False
    read_size, write_size, answer_size = EMBEDDED_READ, EMBEDDED_WRITE, None

    def __init__(self) -> None:
        super().__init__("RAM", 0)

    def _connect(self) -> ClientAPI:
        return PrivateClient.embedded(None)
