"""The `ui` command: the page for every scope, for whoever holds this run's token."""

import secrets
import sys
import tempfile
import threading
import webbrowser
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tiered_memory.cli import options
from tiered_memory.cli.store import StoreOptions
from tiered_memory.cli.terminal import report
from tiered_memory.errors import StorageError, TieredMemoryError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send


def ui(
    store: StoreOptions,
    port: Annotated[
        int, Option("--port", "-p", metavar="PORT", help="On 127.0.0.1. A free one by default.")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the URL.")] = False,
    timezone: options.Timezone = None,
    as_json: options.Json = False,
) -> None:
    """See and correct what is remembered, in your browser."""
    try:
        from tiered_memory.cli.listening import listen
        from tiered_memory.ui.site import developer_app
    except ImportError as error:
        raise TieredMemoryError(
            'The page needs an extra. Run: pip install "llm-tiered-memory[ui]"'
        ) from error
    from tiered_memory import arguments
    from tiered_memory.cli.sharing import SharedStore
    from tiered_memory.store.internals import Database

    zone = arguments.zone.optional("--timezone", timezone)
    printed, opened = secrets.token_urlsafe(32), secrets.token_urlsafe(32)

    def announce(address: str) -> None:
        url = f"{address}/?token={printed}"
        report({"url": url}, f"The page is at {url}", as_json)
        sys.stdout.flush()
        if not as_json:
            print("Press Ctrl-C to stop.", file=sys.stderr)
        if not (no_browser or as_json):  # in a thread, since some browsers return only when they are closed
            # Through a private file, since every account can see a browser's command line.
            (file := Path(private, "open.html")).write_text(
                f'<meta http-equiv="refresh" content="0; url={address}/?token={opened}">'
            )
            threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()

    if store.folder and not Database(store.folder).path.exists():
        raise StorageError(
            f"There is no store at {store.folder}. Give the folder that your application passes to "
            f'TieredMemory, or start one with: tiered-memory remember {store.location} "Likes tea."'
        )
    first = [store.open()]  # so that a folder that an application holds is reported now, and not on the page
    with (
        closing(SharedStore(lambda: first.pop() if first else store.open_now(), store.folder)) as shared,
        tempfile.TemporaryDirectory() as private,
    ):
        listen(guarded(developer_app(shared.use, zone), [printed, opened]), port, announce)


def guarded(app: "ASGIApp", tokens: list[str]) -> "ASGIApp":
    """Lets in the first request with each token, and the browsers that made those."""
    from starlette.datastructures import MutableHeaders
    from starlette.requests import Request

    from tiered_memory.ui.site import refusal

    unused, session = list(tokens), secrets.token_urlsafe(32)

    async def guard(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request, port = Request(scope), scope["server"][1]
        cookie = f"tiered_memory_{port}"  # a browser shares cookies between ports
        given = request.query_params.get("token", "").encode()
        token = next((one for one in unused if secrets.compare_digest(given, one.encode())), None)

        async def send_with_cookie(message: "Message") -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Set-Cookie"] = (
                    f"{cookie}={session}; Path=/; HttpOnly; SameSite=Lax"
                )
            await send(message)

        # Another site can point a name of its own at 127.0.0.1. The port is free, since a tunnel changes it.
        if request.headers.get("host", "").partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            await refusal(403, "This page answers only at 127.0.0.1 and localhost.")(scope, receive, send)
        elif token:
            unused.remove(token)
            await app(scope, receive, send_with_cookie)
        elif secrets.compare_digest(request.cookies.get(cookie, "").encode(), session.encode()):
            await app(scope, receive, send)
        else:
            advice = "Open the URL that the command printed. It works once, so run it again for another."
            await refusal(403, advice)(scope, receive, send)

    return guard
