"""Commands that run until they are stopped."""

import os
import signal
import sys
from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.store import Store, is_url
from tiered_memory.cli.terminal import report
from tiered_memory.errors import InvalidInputError, TieredMemoryError


def serve(
    folder: Annotated[str, Argument(metavar="FOLDER", help="The store's folder. Created if there is none.")],
    port: Annotated[
        int, Option("--port", "-p", metavar="PORT", help="On 127.0.0.1; 0 picks a free one.")
    ] = 0,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show Chroma's own log.")] = False,
    as_json: options.Json = False,
) -> None:
    """Share a folder between processes, on a Chroma server.

    While it runs, whatever opens the folder attaches to the server, with no change to its code.
    """
    if is_url(folder) or not folder.strip():
        raise InvalidInputError("serve takes the folder to serve, such as ./memory.")
    from tiered_memory.store import server

    def announce(url: str) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot run while Chroma starts
        report({"url": url}, f"Serving {folder} at {url}. Press Ctrl-C to stop.", as_json)
        sys.stdout.flush()
        with open(os.devnull, "wb") as nowhere:  # Chroma logs to standard output
            os.dup2((sys.stderr if verbose else nowhere).fileno(), sys.stdout.fileno())

    server.serve(folder, port, announce)


def mcp(
    store: Store,
    scope: Annotated[str, Option("--scope", "-s", metavar="NAME", help="Whose memories.")],
    budget: Annotated[int, Option(metavar="TOKENS", min=1, help="The most that one recall returns.")] = 500,
) -> None:
    """Offer remember, recall and forget to an MCP client.

    It speaks over standard input and output. The scope is fixed here, and the model cannot change it.
    """
    if find_spec("mcp") is None:
        raise TieredMemoryError('The MCP server needs an extra. Run: pip install "llm-tiered-memory[mcp]"')
    from tiered_memory.cli.mcp_server import build

    with store.open(create=True) as memory:
        build(memory, scope, budget).run()
