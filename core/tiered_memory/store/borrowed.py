"""The user's own Chroma client, which we use and never close."""

from pathlib import Path

from chromadb.api import ClientAPI

from tiered_memory.store.connection import Connection
from tiered_memory.store.lock import FolderLock


class Borrowed(Connection):
    def __init__(self, client: ClientAPI) -> None:
        super().__init__("your Chroma client")
        self._borrowed = client
        settings = self.run(lambda client: client.get_settings())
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
        return self._borrowed
