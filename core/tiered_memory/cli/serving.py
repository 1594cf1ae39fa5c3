"""Commands that run until they are stopped."""

import os
import secrets
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.store import StoreOptions, is_url
from tiered_memory.cli.terminal import report
from tiered_memory.errors import InvalidInputError, TieredMemoryError

_TOKEN_VARIABLE: Final = "TIERED_MEMORY_MCP_TOKEN"
_SHORTEST_TOKEN: Final = 16


def serve(
    folder: Annotated[str, Argument(metavar="FOLDER", help="The store's folder. Created if there is none.")],
    port: Annotated[
        int, Option("--port", "-p", metavar="PORT", help="On 127.0.0.1; 0 picks a free one.")
    ] = 0,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log each request.")] = False,
    as_json: options.Json = False,
) -> None:
    """Share a folder between processes, through a server.

    While it runs, whatever opens the folder attaches to the server, with no change to its code. To use the
    URL instead, send the token in the folder's file tiered-memory.token.
    """
    if is_url(folder) or not folder.strip():
        raise InvalidInputError("serve takes the folder to serve, such as ./memory.")
    from tiered_memory.cli.listening import listen
    from tiered_memory.cli.sharing import Queue
    from tiered_memory.store.folder import Folder
    from tiered_memory.store.server import Server, repair

    def announce(url: str) -> None:
        held.ownership.announce(int(url.rpartition(":")[2]))
        report({"url": url}, f"Serving {folder} at {url}. Press Ctrl-C to stop.", as_json)

    path = Path(folder).expanduser().resolve()
    with closing(Queue(path).wait_for(partial(Folder, path))) as held:
        repair(held)
        listen(Server(held, held.ownership.issue_token()), port, announce, verbose=verbose)
        held.ownership.announce(None)


def mcp(
    store: StoreOptions,
    scope: Annotated[str, Option("--scope", "-s", metavar="NAME", help="Whose memories.")],
    budget: Annotated[int, Option(metavar="TOKENS", min=1, help="The most that one recall returns.")] = 500,
    shared: options.Shared = None,
    timezone: options.Timezone = None,
    http: Annotated[
        bool,
        Option(
            "--http", help=f"Speak streamable HTTP on 127.0.0.1, behind ${_TOKEN_VARIABLE} or a new token."
        ),
    ] = False,
    port: Annotated[
        int | None, Option("--port", "-p", metavar="PORT", help="For --http. A free one by default.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Offer remember, recall, profile and forget to an MCP client.

    It speaks over standard input and output, unless you pass --http. Several clients may launch it on one
    folder. The scopes are fixed here, and the model cannot change them.
    """
    if find_spec("mcp") is None:
        raise TieredMemoryError('The MCP server needs an extra. Run: pip install "llm-tiered-memory[mcp]"')
    if not http and (port is not None or as_json):
        raise InvalidInputError("--port and --json go with --http.")
    from tiered_memory import arguments
    from tiered_memory.cli import mcp_server
    from tiered_memory.cli.sharing import SharedStore

    scope, others = arguments.name("scope", scope), arguments.scopes("shared", shared or [])
    token = _token() if http else ""
    opener = partial(store.open_now, create=True, timezone=arguments.zone.optional("timezone", timezone))

    def announce(url: str) -> None:
        is_theirs = token == os.environ.get(_TOKEN_VARIABLE, "").strip()  # which is never printed
        header = f"Authorization: Bearer {'$' + _TOKEN_VARIABLE if is_theirs else token}"
        shown = f'Serving MCP at {url}. Send the header "{header}". Press Ctrl-C to stop.'
        report({"url": url} if is_theirs else {"url": url, "token": token}, shown, as_json)

    with closing(SharedStore(opener, store.folder)) as memory:
        server = mcp_server.build(memory.use, scope, budget, others)
        if http:
            mcp_server.serve_http(server, port or 0, token, announce)
        else:
            server.run()


def _token() -> str:
    token = os.environ.get(_TOKEN_VARIABLE, "").strip() or secrets.token_urlsafe(32)
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InvalidInputError(f"{_TOKEN_VARIABLE} must be at least {_SHORTEST_TOKEN} ASCII characters.")
    return token
