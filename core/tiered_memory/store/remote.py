"""Databases that others may be using too: a server at a URL, a folder's server, and the user's own client."""

import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Final

import httpx
from chromadb.api import ClientAPI
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings

from tiered_memory.errors import InvalidInputError, StorageError
from tiered_memory.store.connection import EMBEDDED_WRITE, Connection
from tiered_memory.store.internals import Database, PrivateClient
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
        if not all(isinstance(text, str) and text.isascii() and text.isprintable() for text in chain(*pairs)):
            raise InvalidInputError("headers must be printable ASCII strings. Look for a stray line break.")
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
                error.args = tuple(a.replace(secret, "***") if isinstance(a, str) else a for a in error.args)
        if isinstance(error, httpx.TimeoutException):
            return f"The server for {self.name} did not answer within the timeout of {self.timeout:g} s."
        if isinstance(error, httpx.TransportError):
            return f"Cannot reach the Chroma server for {self.name}: {error}. Check that it is running."
        return super()._describe(error)


class Attached(Remote):
    """The server of a folder."""

    folder: Path
    answer_size = None
    _port: int | None = None

    def __init__(self, folder: Path, timeout: float) -> None:
        super().__init__(f"http://{LOOPBACK}", Access(), timeout)
        self.name = str(folder)
        self.folder, self._database, self._folder_lock = folder, Database(folder), FolderLock(folder)
        self._attachment, self._patient_until = self._folder_lock.attach(), time.monotonic() + timeout

    def is_current(self) -> bool:
        return super().is_current() and self._database.path.exists()

    def close(self) -> None:
        super().close()
        self._folder_lock.detach(self._attachment)

    def scrub(self) -> None:
        self.run(methodcaller("scrub"))

    def _connected(self) -> ClientAPI:
        """The port is looked up each time: once the server has gone, any account may listen on it."""
        while not self._closed and not (port := self._folder_lock.server_port()):
            if time.monotonic() > self._patient_until:  # when we open the folder, it may be about to start
                raise StorageError(
                    f"The server for {self.name} is not running. Run: tiered-memory serve "
                    f"{shlex.quote(self.name)}. To do without one, stop it with Ctrl-C once it has started."
                )
            time.sleep(0.05)
        with self._lock:
            if not self._closed and port != self._port:
                self._port, self._patient_until, self._client = port, 0, None
                self.forget_handles()
            return super()._connected()

    def _connect(self) -> ClientAPI:
        url = f"http://{LOOPBACK}:{self._port}"
        return PrivateClient.direct(url, self._folder_lock.token(), self.timeout)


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
