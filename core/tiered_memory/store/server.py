"""Serving a folder to several processes."""

import os
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from tiered_memory.errors import StorageError
from tiered_memory.store.control import CONTROL, FORMAT_ROW
from tiered_memory.store.folder import Folder
from tiered_memory.store.internals import run_server
from tiered_memory.store.remote import LOOPBACK
from tiered_memory.store.table import EVERYTHING, Table


def serve(folder: str | os.PathLike[str], port: int = 0, on_ready: Callable[[str], None] = print) -> None:
    """Run Chroma's server in this process until it is stopped. Port 0 picks a free one."""
    path = Path(folder).expanduser().resolve()
    with closing(Folder(path)) as connection:
        _repair(connection)
        connection.stop_engine()
        port = _free_port(port)
        connection.ownership.announce(port)
        on_ready(f"http://{LOOPBACK}:{port}")
        run_server(path, LOOPBACK, port)


def _repair(connection: Folder) -> None:
    """Only an embedded engine can mend a damaged index, and any read of one sets that off."""
    for name in connection.collections():
        if name.startswith(CONTROL):
            Table(connection, name).get([FORMAT_ROW], EVERYTHING)


def _free_port(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise StorageError(f"Cannot listen on port {port}: {error}") from error
