"""Serving an ASGI app to this machine alone."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import uvicorn
from starlette.types import ASGIApp

from tiered_memory.errors import InvalidInputError

LOOPBACK: Final = "127.0.0.1"


def listen(app: ASGIApp, port: int, on_ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. Port 0 picks a free one, and `on_ready` is given the URL."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InvalidInputError(f"Cannot listen on port {port}: {error}") from error
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    # Once it has shut down, uvicorn raises the signal again. As a KeyboardInterrupt, it lets the store close.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, suppress(KeyboardInterrupt):
        on_ready(f"http://{LOOPBACK}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
