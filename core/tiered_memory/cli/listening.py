"""Serving an ASGI app to this machine alone."""

import signal
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import uvicorn

from tiered_memory.errors import InvalidInputError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

LOOPBACK: Final = "127.0.0.1"


def listen(app: "ASGIApp", port: int, on_ready: Callable[[str], None], *, verbose: bool = False) -> None:
    """Until Ctrl-C or SIGTERM. Port 0 picks a free one, and `on_ready` is given the URL."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InvalidInputError(f"Cannot listen on port {port}: {error}") from error
    level = "info" if verbose else "warning"
    server = uvicorn.Server(uvicorn.Config(app, log_level=level, ws="none", timeout_graceful_shutdown=5))
    # From now on and not only while it runs, a signal makes this return, so that the store can close.
    handlers = {stop: signal.signal(stop, server.handle_exit) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        on_ready(f"http://{LOOPBACK}:{listener.getsockname()[1]}")
        server.run([listener])
    finally:
        listener.close()
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
