"""Databases that others may be using too: a server at a URL, a folder's server, and the user's own client."""

import os
import shlex
import socket
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import httpx
from chromadb.api import ClientAPI
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings

from tiered_memory.errors import InvalidInputError, StorageError
from tiered_memory.store.connection import EMBEDDED_WRITE, Connection
from tiered_memory.store.folder import require_room
from tiered_memory.store.internals import Database, PrivateClient, wipe_spare_room
from tiered_memory.store.lock import FolderLock

LOOPBACK: Final = "127.0.0.1"


@dataclass(frozen=True)
class Access:
    """How to be let in. `verify` is a CA bundle's path, or whether to check the certificate."""

    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tenant: str | None = None
    database: str | None = None
    verify: bool | str = True

    @classmethod
    def of(
        cls,
        headers: Mapping[str, str] | None,
        tenant: str | None,
        database: str | None,
        verify: bool | str | os.PathLike[str],
    ) -> "Access":
        pairs = tuple((headers or {}).items())
        if not all(
            isinstance(text, str) and text.isascii() and text.isprintable() for pair in pairs for text in pair
        ):
            raise InvalidInputError(
                "headers must be strings of printable ASCII. Look for a stray line break."
            )
        return cls(pairs, tenant, database, verify if isinstance(verify, bool) else os.fspath(verify))


class Remote(Connection):
    def __init__(self, url: str, access: Access, timeout: float) -> None:
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL:
            parts = httpx.URL()
        if not parts.host:
            raise InvalidInputError("location is not a valid URL. One looks like http://localhost:8000")
        if parts.userinfo or parts.query:
            raise InvalidInputError("location must hold no password or query. Pass secrets in headers=.")
        super().__init__(str(parts).rstrip("/"), timeout)
        self._access = access

    def _connect(self) -> ClientAPI:
        settings = Settings(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=self.name,
            chroma_server_http_port=8000,  # required, but the URL's port is the one used
            chroma_server_headers={name: value.strip() for name, value in self._access.headers},
            chroma_server_ssl_verify=self._access.verify,
            anonymized_telemetry=False,
        )
        tenant, database = self._access.tenant or DEFAULT_TENANT, self._access.database or DEFAULT_DATABASE
        return PrivateClient(settings, tenant, database, self.timeout)

    def _recover(self, error: BaseException, attempt: int, collection: str | None) -> bool:
        if isinstance(error, httpx.TransportError):
            self._client = None  # not closed: other threads may be using it
            return attempt == 1 and not isinstance(error, httpx.TimeoutException)
        return super()._recover(error, attempt, collection)

    def _describe(self, error: BaseException) -> str:
        for _, value in self._access.headers:  # a proxy may quote our request back
            for secret in value.split()[-1:]:
                error.args = tuple(
                    arg.replace(secret, "***") if isinstance(arg, str) else arg for arg in error.args
                )
        if isinstance(error, httpx.TimeoutException):
            return (
                f"The Chroma server for {self.name} did not answer within the timeout of {self.timeout:g} s."
            )
        if isinstance(error, httpx.TransportError):
            return f"Cannot reach the Chroma server for {self.name}: {error}. Check that it is running."
        return super()._describe(error)


class Attached(Remote):
    """The server of a folder. Its port is looked up on each reconnection, since a restart may change it."""

    folder: Path
    answer_size = None

    def __init__(self, folder: Path, timeout: float) -> None:
        super().__init__(f"http://{LOOPBACK}", Access(), timeout)
        self.name = str(folder)
        self.folder, self._database, self._folder_lock = folder, Database(folder), FolderLock(folder)
        self._attachment = self._folder_lock.attach()

    def is_current(self) -> bool:
        return super().is_current() and self._database.path.exists()

    def close(self) -> None:
        super().close()
        self._folder_lock.detach(self._attachment)

    def reserve(self, size: int) -> None:
        with self._on_files():
            require_room(self.folder, size)

    def drop(self, names: list[str]) -> None:
        with self._on_files():
            for name in names:
                self._database.remove_vectors(name)
        super().drop(names)

    @contextmanager
    def compacting(self) -> Iterator[None]:
        """SQLite's own locks make the server wait while its file is scrubbed."""
        with self._on_files(), self._folder_lock.compacting():
            yield
            self.reserve(self._database.path.stat().st_size)
            self._database.scrub()

    def wipe_spare_room(self, collection: str) -> None:
        with self._on_files():
            for folder in self._database.index_folders(collection):
                wipe_spare_room(folder)

    def _connect(self) -> ClientAPI:
        deadline = time.monotonic() + self.timeout
        while port := self._folder_lock.server_port():  # a server announces itself just before it listens
            with suppress(OSError), socket.create_connection((LOOPBACK, port), self.timeout):
                break
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if port is None:
            raise StorageError(
                f"The server for {self.name} is not running. "
                f"Run: tiered-memory serve {shlex.quote(self.name)}"
            )
        return PrivateClient.direct(f"http://{LOOPBACK}:{port}", self.timeout)

    @contextmanager
    def _on_files(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"Cannot work on the files of {self.name}: {error}") from error


class UserClient(Connection):
    """The user's own Chroma client, which we use and never close."""

    def __init__(self, client: ClientAPI, timeout: float) -> None:
        super().__init__("your Chroma client", timeout)
        self._given = client
        settings = self.run(lambda client: client.get_settings())
        if not settings.chroma_server_host:
            self.write_size, self.answer_size = EMBEDDED_WRITE, None
        on_folder = settings.is_persistent and not settings.chroma_server_host
        # Two engines on one folder lose data, whoever started them.
        self._folder_lock = FolderLock(Path(settings.persist_directory).resolve()) if on_folder else None
        if self._folder_lock:
            self._folder_lock.acquire()

    def close(self) -> None:
        super().close()
        if self._folder_lock:
            self._folder_lock.release()

    def _connect(self) -> ClientAPI:
        return self._given
