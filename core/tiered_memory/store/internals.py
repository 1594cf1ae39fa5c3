"""All that reaches past Chroma's API: its engines, its clients, its SQLite file and its vector files.

Check this file against the source of each new version of Chroma before allowing that version.
"""

import shutil
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

import httpx
from chromadb.api import ServerAPI
from chromadb.api.base_http_client import BaseHTTPClient
from chromadb.api.client import Client
from chromadb.api.fastapi import FastAPI
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings, System

_HEADER: Final = struct.Struct("<i16xQQ")  # of a vector index: version, vectors in use, bytes for each
_LINKS_SIZE: Final = struct.Struct("<I")


class PrivateClient(Client):
    """A client with an engine of its own.

    Chroma's constructors share one engine for each path, and one for all of RAM. Sharing would clash with
    the settings of the user's clients, mix stores in RAM, and keep us from restarting a damaged engine.
    They also call a server before a timeout can be set.
    """

    def __init__(
        self,
        settings: Settings,
        tenant: str = DEFAULT_TENANT,
        database: str = DEFAULT_DATABASE,
        timeout: float | None = None,
    ) -> None:
        self.tenant, self.database = tenant, database
        self._engine = System(settings)
        self._server = self._engine.instance(ServerAPI)  # type: ignore[type-abstract]
        self._http = getattr(self._server, "_session", None)
        if self._http is not None:
            self._http.timeout = timeout
        self._engine.start()

    @classmethod
    def embedded(cls, folder: str | None) -> "PrivateClient":
        place = dict(is_persistent=folder is not None, persist_directory=folder or ".")
        return cls(_plain_settings(chroma_api_impl="chromadb.api.rust.RustBindingsAPI", **place))

    @classmethod
    def direct(cls, url: str, token: str, timeout: float) -> "PrivateClient":
        """For a folder's own server, which nothing in the environment may divert."""
        settings = _plain_settings(chroma_api_impl=f"{__name__}.DirectApi", chroma_server_host=url)
        settings.chroma_server_headers = {"X-Chroma-Token": token}
        return cls(settings, timeout=timeout)

    def scrub(self) -> None:
        """Ask a folder's own server to. That takes as long as it takes."""
        self._server._make_request("post", "/scrub", timeout=None)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._engine.stop()
        if self._http is not None:
            self._http.close()


class DirectApi(FastAPI):
    """Chroma's own constructor builds a session that obeys `HTTP_PROXY`, even for 127.0.0.1."""

    def __init__(self, system: System) -> None:
        BaseHTTPClient.__init__(self, system)
        self._api_url = f"{system.settings.chroma_server_host}/api/v2"
        headers = {"Content-Type": "application/json", **(system.settings.chroma_server_headers or {})}
        # It never speaks TLS, and loading the certificates takes longer than a turn.
        self._session = httpx.Client(headers=headers, limits=self.http_limits, trust_env=False, verify=False)


def _plain_settings(**values: Any) -> Settings:
    """The constructor would also read `CHROMA_*` variables and a `.env` file."""
    return Settings.model_construct(anonymized_telemetry=False, **values)


class Database:
    """Chroma's SQLite file. An engine in this process must be stopped before a method writes to it."""

    FILE: Final = "chroma.sqlite3"

    def __init__(self, folder: Path) -> None:
        self.path = folder / self.FILE

    @property
    def folder_mode(self) -> int:
        """For a folder of ours beside it, which must be open to no more accounts than it is."""
        mode = self.path.stat().st_mode & 0o666
        return mode | (mode & 0o444) >> 2

    def format(self, collection: str, row: str) -> int | None:
        """The store's format, if it can be told. Merely starting an engine would change the file."""
        query = """
            SELECT int_value FROM collections
            JOIN segments ON segments.collection = collections.id
            JOIN embeddings ON embeddings.segment_id = segments.id
            JOIN embedding_metadata ON embedding_metadata.id = embeddings.id
            WHERE collections.name = ? AND embedding_id = ? AND key = 'format'"""
        with suppress(sqlite3.Error):
            for (format,) in self._run(query, collection, row) if self.path.exists() else ():
                return int(format)
        return None

    def index_folders(self, collection: str) -> list[Path]:
        query = """
            SELECT segments.id FROM segments JOIN collections ON collections.id = segments.collection
            WHERE segments.scope = 'VECTOR' AND collections.name = ?"""
        folders = (self.path.with_name(segment) for (segment,) in self._run(query, collection))
        return [folder for folder in folders if folder.is_dir()]

    def remove_vectors(self, collection: str) -> None:
        for folder in self.index_folders(collection):
            shutil.rmtree(folder)

    def withdraw_unapplied(self, collection: str) -> None:
        """A failed write can stay in Chroma's queue, where it blocks reads and is applied later.

        Nothing else can be waiting there: each collection is read, and so caught up, before it is written.
        """
        statement = """
            DELETE FROM embeddings_queue WHERE seq_id IN (
                SELECT queue.seq_id FROM embeddings_queue AS queue
                JOIN collections ON collections.id = substr(queue.topic, -36) AND collections.name = ?
                WHERE queue.seq_id > (
                    SELECT coalesce(max(applied.seq_id), 0) FROM max_seq_id AS applied
                    JOIN segments ON segments.id = applied.segment_id AND collection = collections.id))"""
        self._run(statement, collection)

    def scrub(self) -> None:
        """Deleted rows linger in the queue, in the full-text index and in free pages."""
        self._run("DELETE FROM embeddings_queue WHERE substr(topic, -36) NOT IN (SELECT id FROM collections)")
        self._run("INSERT INTO embedding_fulltext_search(embedding_fulltext_search) VALUES('rebuild')")
        self._run("VACUUM")

    def _run(self, statement: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()


def is_torn(folder: Path) -> bool:
    """Whether an index's flush was cut short. Chroma would read past its files' ends, and may crash."""
    count, sizes = _in_use(folder)
    if not count:
        return False
    try:
        links, end = (folder / "link_lists.bin").read_bytes(), 0
        for _ in range(count):
            end += _LINKS_SIZE.size + _LINKS_SIZE.unpack_from(links, end)[0]
        return end > len(links) or any(file.stat().st_size < size for file, size in sizes.items())
    except (struct.error, FileNotFoundError):
        return True


def wipe_spare_room(folder: Path) -> None:
    """Chroma pads a new index with uninitialised RAM, which can hold any text that the process has seen."""
    for path, used in _in_use(folder)[1].items():
        with path.open("r+b") as file:
            file.seek(used)
            if any(spare := file.read()):
                file.seek(used)
                file.write(bytes(len(spare)))


def _in_use(folder: Path) -> tuple[int, dict[Path, int]]:
    """The vectors that the header counts, and the bytes that they take in each file. Nothing if unknown."""
    try:
        version, count, size = _HEADER.unpack_from((folder / "header.bin").read_bytes())
    except (struct.error, FileNotFoundError):
        return 0, {}
    sizes = {folder / "data_level0.bin": count * size, folder / "length.bin": count * 4}
    return (count, sizes) if version == 1 else (0, {})
