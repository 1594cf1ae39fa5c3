"""Taking turns at a folder, which only one process can have open.

An MCP server keeps its folder open until another process asks for it, by locking a file there. Nothing is
started and nothing listens, so the folder's permissions still guard it, and any process may quit first.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from filelock import FileLock, Timeout

from tiered_memory.errors import StorageError, StoreLockedError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory

T = TypeVar("T")

PATIENCE: Final = 15.0  # seconds to wait for a turn
_IDLE: Final = 600.0  # seconds after which an unused store is closed, to free its RAM
_POLL: Final = 0.1
_WANTED: Final = "tiered-memory.wanted"


class Queue:
    """The processes that want a folder. For a server's URL there is no folder, and nobody to wait for."""

    def __init__(self, folder: Path | None) -> None:
        self._request = folder and FileLock(folder / _WANTED, mode=0o600, preserve_lock_file=True)

    def wait_for(self, take: Callable[[], T]) -> T:
        """Call `take`, which opens the folder. If an MCP server may have it, ask for it and wait."""
        try:
            return take()
        except StoreLockedError:
            deadline = time.monotonic() + PATIENCE
            if not self._request or not self._exists():
                raise
            with suppress(Timeout), self._request.acquire(timeout=PATIENCE):
                while time.monotonic() < deadline:
                    with suppress(StoreLockedError):
                        return take()
                    time.sleep(_POLL)
            raise

    def invite(self) -> None:
        """Let others know that whoever has the folder may give it up."""
        if self._request:
            Path(self._request.lock_file).touch(0o600)

    def empties_within(self, seconds: float) -> bool:
        if not self._request or not self._exists():
            return True
        with suppress(Timeout), self._request.acquire(timeout=seconds):
            return True
        return False

    def _exists(self) -> bool:
        return bool(self._request and Path(self._request.lock_file).exists())


class SharedStore:
    """A store that is opened when a call needs it, and closed when another process wants its folder."""

    def __init__(self, open: Callable[[], "TieredMemory"], folder: Path | None) -> None:
        self._open, self._queue = open, Queue(folder)
        self._memory: TieredMemory | None = None
        self._lock = threading.RLock()  # held for the length of a call
        self._used = time.monotonic()
        # A bad location is reported at launch. One that another process has open is sound.
        with suppress(StoreLockedError):
            self._hold(open())
        self._queue.invite()

    @contextmanager
    def use(self) -> Iterator["TieredMemory"]:
        with self._lock:
            if not self._queue.empties_within(0):  # a stream of calls must not keep the others waiting
                self.close()
                self._queue.empties_within(PATIENCE)
            try:
                yield self._memory or self._hold(self._queue.wait_for(self._open))
            except StorageError:
                self.close()  # the folder's server may be gone, and the next call starts afresh
                raise
            finally:
                self._used = time.monotonic()

    def close(self) -> None:
        with self._lock:
            memory, self._memory = self._memory, None
            if memory is not None:
                with suppress(StorageError):  # every write was saved when it was made
                    memory.close()

    def _hold(self, memory: "TieredMemory") -> "TieredMemory":
        self._memory = memory
        self._queue.invite()
        threading.Thread(target=self._watch, args=[memory], daemon=True).start()
        return memory

    def _watch(self, memory: "TieredMemory") -> None:
        while self._memory is memory:
            time.sleep(_POLL)
            with self._lock:
                idle = time.monotonic() - self._used > _IDLE
                if self._memory is memory and (idle or not self._queue.empties_within(0)):
                    self.close()
