"""A Chroma client with an engine of its own."""

from chromadb.api import ServerAPI
from chromadb.api.client import Client
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings, System


class PrivateClient(Client):
    """Chroma's own constructors share one engine for each path, and one for all of RAM.

    Sharing would clash with the settings of the user's clients, mix stores in RAM, and keep us from
    restarting a damaged engine. They also call a server before a timeout can be set.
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
        return cls(
            Settings(
                chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
                is_persistent=folder is not None,
                persist_directory=folder or ".",
                anonymized_telemetry=False,
            )
        )

    def close(self) -> None:
        self._engine.stop()
        if self._http is not None:
            self._http.close()
