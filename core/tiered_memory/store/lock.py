"""Who owns a folder, and who uses its server. The system frees a lock however its process dies."""

import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Final

from filelock import BaseFileLock, FileLock, Timeout

from tiered_memory.errors import StorageError, StoreLockedError
from tiered_memory.store.internals import Database

_LOCK_FILE: Final = "tiered-memory.lock"
_SERVER_FILE: Final = "tiered-memory.serving"  # holds the port, and outlives a crash
_LISTENING_FILE: Final = "tiered-memory.listening"  # locked only while that port is the server's
_TOKEN_FILE: Final = "tiered-memory.token"
_WORKER_FILE: Final = "tiered-memory.worker."
_COMPACTION_FILE: Final = "tiered-memory.compacting"


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = FileLock(folder / _LOCK_FILE, thread_local=False)
        self._listening = FileLock(folder / _LISTENING_FILE, thread_local=False)
        self._inode: int | None = None

    def acquire(self) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock.acquire(timeout=0.2)  # its last owner may be just letting go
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
        self._listening.release(force=True)
        self._lock.release(force=True)

    def is_intact(self) -> bool:
        """False once the folder has been deleted or replaced under us."""
        with suppress(OSError):
            return (self._folder / _LOCK_FILE).stat().st_ino == self._inode
        return False

    def announce(self, port: int | None) -> None:
        """Tell other processes that the lock's holder is a server, or with None that it has been stopped."""
        file = self._folder / _SERVER_FILE
        file.write_text(str(port)) if port else file.unlink(missing_ok=True)
        self._listening.acquire() if port else self._listening.release()

    def is_served(self) -> bool:
        """Even if its server has crashed, since that is likely to be started again."""
        return (self._folder / _SERVER_FILE).exists()

    def issue_token(self) -> str:
        """It stays the same from run to run. Whoever can read the database can read it, and nobody else."""
        (file := self._folder / _TOKEN_FILE).touch(0o600)
        file.chmod(Database(self._folder).path.stat().st_mode & 0o644)
        if not self.token():
            file.write_text(secrets.token_urlsafe(32))
        return self.token()

    def token(self) -> str:
        try:
            return (self._folder / _TOKEN_FILE).read_text().strip()
        except OSError as error:
            raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def server_port(self) -> int | None:
        """Where the folder is being served, if it is."""
        with suppress(OSError, ValueError):
            if self.is_served() and _is_held(self._folder / _LISTENING_FILE):
                return int((self._folder / _SERVER_FILE).read_text())
        return None

    def attach(self) -> BaseFileLock:
        """Tell other processes that we use the folder's server, until the lock returned is detached."""
        lock = FileLock(self._folder / f"{_WORKER_FILE}{secrets.token_hex(6)}", thread_local=False)
        with suppress(OSError):  # a worker needs no right to create files here
            lock.acquire()
        return lock

    def detach(self, lock: BaseFileLock) -> None:
        lock.release(force=True)
        with suppress(OSError):
            Path(lock.lock_file).unlink()

    def has_workers(self) -> bool:
        """Whether any process is attached, and so is waiting for the server if that is down."""
        for file in self._folder.glob(f"{_WORKER_FILE}*"):
            with suppress(OSError):
                if _is_held(file):
                    return True
                file.unlink()
        return False

    def compacting(self) -> BaseFileLock:
        """Held around a compaction, so that a second waits for it."""
        return FileLock(self._folder / _COMPACTION_FILE)


def _is_held(file: Path) -> bool:
    with suppress(Timeout), FileLock(file).acquire(timeout=0):
        return False
    return True
