"""A Chroma server: at a URL, or the one that serves a folder."""

import os
import shlex
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import httpx
from chromadb.api import ClientAPI
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings

from tiered_memory.errors import InvalidInputError, StorageError
from tiered_memory.store.client import PrivateClient
from tiered_memory.store.connection import Connection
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
        super().__init__(str(parts).rstrip("/"))
        self._access, self._timeout = access, timeout

    def _url(self) -> str:
        return self.name

    def _connect(self) -> ClientAPI:
        settings = Settings(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=self._url(),
            chroma_server_http_port=8000,  # required, but the URL's port is the one used
            chroma_server_headers={name: value.strip() for name, value in self._access.headers},
            chroma_server_ssl_verify=self._access.verify,
            anonymized_telemetry=False,
        )
        tenant, database = self._access.tenant or DEFAULT_TENANT, self._access.database or DEFAULT_DATABASE
        return PrivateClient(settings, tenant, database, self._timeout)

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
                f"The Chroma server for {self.name} did not answer within the timeout of {self._timeout:g} s."
            )
        if isinstance(error, httpx.TransportError):
            return f"Cannot reach the Chroma server for {self.name}: {error}. Check that it is running."
        return super()._describe(error)


class Attached(Remote):
    """The server of a folder. Its port is looked up on each reconnection, since a restart may change it."""

    def __init__(self, folder: Path, timeout: float) -> None:
        super().__init__(f"http://{LOOPBACK}", Access(), timeout)
        self.name = str(folder)
        self._folder_lock = FolderLock(folder)

    def is_current(self) -> bool:
        return super().is_current() and self._folder_lock.server_port() is not None

    def _url(self) -> str:
        deadline = time.monotonic() + self._timeout
        while port := self._folder_lock.server_port():  # a server announces itself just before it listens
            with suppress(OSError), socket.create_connection((LOOPBACK, port), self._timeout):
                break
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if port is None:
            raise StorageError(
                f"The server for {self.name} is not running. "
                f"Run: tiered-memory serve {shlex.quote(self.name)}"
            )
        return f"http://{LOOPBACK}:{port}"
