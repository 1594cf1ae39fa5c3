"""Serving a folder: the part of Chroma's HTTP API that a store uses, for whoever has the folder's token.

Chroma's own server lets in every account on the machine, and holds files open that a compaction must remove.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final
from urllib.parse import parse_qsl

import orjson
from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT

from tiered_memory.errors import StorageError
from tiered_memory.store.connection import Connection
from tiered_memory.store.control import CONTROL, FORMAT_ROW
from tiered_memory.store.table import DISK_FACTOR, EVERYTHING, Table, get_page

_TENANT: Final = f"/tenants/{DEFAULT_TENANT}"
_DATABASE: Final = f"{_TENANT}/databases/{DEFAULT_DATABASE}"
# What Chroma's client asks as it starts.
_FIXED: Final[Mapping[str, object]] = {
    "/pre-flight-checks": {"max_batch_size": 5_000},
    "/auth/identity": {"user_id": "", "tenant": DEFAULT_TENANT, "databases": [DEFAULT_DATABASE]},
    _TENANT: {"name": DEFAULT_TENANT},
    _DATABASE: {"id": "0" * 32, "name": DEFAULT_DATABASE, "tenant": DEFAULT_TENANT},
}
_REFUSAL: Final = "This server wants the token in its folder's file tiered-memory.token, as a bearer token."


class Server:
    """An ASGI app. It answers one request at a time, as an embedded engine would anyway."""

    def __init__(self, connection: Connection, token: str) -> None:
        self._connection, self._token = connection, token.encode()
        self._names: dict[str, str] = {}  # by id, of the collections that clients have asked for

    async def __call__(
        self, scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            return
        headers = dict(scope["headers"])
        given = headers.get(b"x-chroma-token") or headers.get(b"authorization", b"").removeprefix(b"Bearer ")
        status, content = _error(401, "AuthError", _REFUSAL)
        if secrets.compare_digest(given, self._token):
            parts = [await receive()]
            while parts[-1].get("more_body"):
                parts.append(await receive())
            body = b"".join(part.get("body", b"") for part in parts)
            query = scope["query_string"].decode()
            status, content = self.answer(scope["method"], scope["path"], query, body)
        sent = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": status, "headers": sent})
        await send({"type": "http.response.body", "body": content})

    def answer(self, method: str, path: str, query: str, body: bytes) -> tuple[int, bytes]:
        try:
            given = orjson.loads(body) if body else dict(parse_qsl(query))
            found = self._route(method, path.removeprefix("/api/v2"), given, len(body))
        except (StorageError, ValueError, KeyError) as error:
            return _error(500, "InternalError", str(error))
        if found is None:
            return _error(404, "NotFoundError", f"This server has no {path}. It serves only a memory store.")
        return 200, orjson.dumps(found, option=orjson.OPT_SERIALIZE_NUMPY)

    def _route(self, method: str, path: str, given: dict[str, Any], size: int) -> object:
        connection = self._connection
        match method, *path.removeprefix(f"{_DATABASE}/").split("/"):
            case "GET", "", "heartbeat":
                return {"nanosecond heartbeat": time.time_ns()}
            case "POST", "", "scrub":
                connection.scrub()
                return {}
            case "GET", "collections_count":
                return connection.run(lambda client: client.count_collections())
            case "GET", "collections":
                return connection.run(partial(self._listed, {key: int(given[key]) for key in given}))
            case "POST", "collections" if given["name"].startswith(CONTROL):
                return connection.use(given["name"], self._described, create=True)
            case _, "collections", id, *verb if (name := self._names.get(id, id)).startswith(CONTROL):
                return self._on_collection(name, [method, *verb], given, size)
        return _FIXED.get(path)

    def _on_collection(self, name: str, request: list[str], given: dict[str, Any], size: int) -> object:
        connection = self._connection
        match request:
            case ["GET"]:
                return connection.use(name, self._described)
            case ["DELETE"]:
                self._forget(name)
                connection.drop([name])
                return {}
            case ["PUT"]:
                self._forget(name)
                done = connection.use(name, partial(_rename, given["new_name"]))
                connection.forget_handles()
                return done
            case "POST", "get":
                return connection.use(name, lambda collection: get_page(collection, **given))
            case "POST", "add" | "update" | "delete" as verb:
                connection.reserve(size * DISK_FACTOR)
                return connection.use(name, lambda found: getattr(found, verb)(**given) or {}, writes=True)
        return None

    def _listed(self, page: dict[str, int], client: ClientAPI) -> list[object]:
        return [self._described(collection) for collection in client.list_collections(**page)]

    def _described(self, collection: Collection) -> object:
        self._names[str(collection.id)] = collection.name
        place = {"tenant": DEFAULT_TENANT, "database": DEFAULT_DATABASE}
        return {"id": collection.id, "name": collection.name, "configuration_json": {}, **place}

    def _forget(self, name: str) -> None:
        """Its id must not lead to another collection that takes the name."""
        self._names = {id: own for id, own in self._names.items() if own != name}


def _rename(name: str, collection: Collection) -> object:
    collection.modify(name)
    return {}


def repair(connection: Connection) -> None:
    """Any read of a damaged index sets off its repair. On a new folder, this creates the database."""
    for name in connection.collections():
        if name.startswith(CONTROL):
            Table(connection, name).get([FORMAT_ROW], EVERYTHING)


def _error(status: int, kind: str, message: str) -> tuple[int, bytes]:
    return status, orjson.dumps({"error": kind, "message": message})
