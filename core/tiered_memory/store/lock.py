"""Who owns a folder. The system frees the lock when its process dies, however it dies."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Final

from filelock import FileLock, Timeout

from tiered_memory.errors import StorageError, StoreLockedError

_LOCK_FILE: Final = "tiered-memory.lock"
_SERVER_FILE: Final = "tiered-memory.server"


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = FileLock(folder / _LOCK_FILE, thread_local=False)
        self._inode: int | None = None

    def acquire(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0.2)  # long enough to outwait another process's `is_free`
            (self._folder / _SERVER_FILE).unlink(missing_ok=True)
            self._inode = (self._folder / _LOCK_FILE).stat().st_ino
        except Timeout:
            raise StoreLockedError(
                f"{self._folder} is already open in another process, or through another Chroma client. "
                "To share it, close it there and run: "
                f"tiered-memory serve {shlex.quote(str(self._folder))}"
            ) from None
        except OSError as error:
            raise StorageError(
                f"Cannot open {self._folder}: {error.strerror}. A store needs a folder that it can write to."
            ) from error

    def release(self) -> None:
        self._lock.release(force=True)

    def is_free(self) -> bool:
        with suppress(Timeout), self._lock.acquire(timeout=0):
            return True
        return False

    def is_intact(self) -> bool:
        """False once the folder has been deleted or replaced under us."""
        with suppress(OSError):
            return (self._folder / _LOCK_FILE).stat().st_ino == self._inode
        return False

    def announce(self, port: int) -> None:
        """Tell other processes that the lock's holder is a server."""
        (self._folder / _SERVER_FILE).write_text(str(port))

    def server_port(self) -> int | None:
        """Where the folder is being served, if it is."""
        with suppress(OSError, ValueError):
            port = int((self._folder / _SERVER_FILE).read_text())
            return None if self.is_free() else port
        return None
