"""The ASGI apps: whose memories a request is about, which requests are refused, and what an error shows."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Final, Literal, TypeAlias, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from tiered_memory import TieredMemory, arguments
from tiered_memory.errors import InvalidInputError, MemoryNotFoundError, MemoryRefusedError, TieredMemoryError
from tiered_memory.ui import pages
from tiered_memory.ui.rendering import HEADERS, render, scope_of
from tiered_memory.ui.view import View
from tiered_memory.ui.visit import PAGE_SIZE, Visit

T = TypeVar("T")
OfRequest: TypeAlias = Callable[[Request], T | Awaitable[T]]
Lender: TypeAlias = Callable[[], AbstractContextManager[TieredMemory]]

_log: Final = logging.getLogger("tiered_memory")


def app(
    store: TieredMemory,
    *,
    scope: OfRequest[arguments.NameLike | None],
    origin: Literal["chat"] | None = "chat",
    timezone: arguments.ZoneLike | OfRequest[arguments.ZoneLike | None] | None = None,
) -> ASGIApp:
    """An app to mount in FastAPI or Starlette, on which each signed-in user sees what is remembered of them.

    `scope` is a function, sync or async, that gives a request's user. If it gives None, the request is
    refused. Users see and change only their own chats and what came of them, unless `origin=None` adds what
    the application stored in their scope. `timezone` is a zone, or a function that gives a request's.
    """
    if not isinstance(store, TieredMemory):
        raise InvalidInputError(f"store must be a TieredMemory, not {type(store).__name__}")
    if not callable(scope):
        raise InvalidInputError(
            f"scope must be a function from a request to its user's scope, not {type(scope).__name__}"
        )
    if origin not in ("chat", None):
        raise InvalidInputError(f'origin must be "chat" or None, not {origin!r:.60}')
    zone = timezone if callable(timezone) else arguments.zone.optional("timezone", timezone)
    return Router(_Site(lambda: nullcontext(store), scope, origin, zone).routes())


def developer_app(lend: Lender, timezone: tzinfo | None = None) -> ASGIApp:
    """Every scope of a store, with no sign-in: whoever serves this must guard it."""
    site = _Site(lend, None, None, timezone)
    return Router([site.route("", pages.scopes, "GET"), Mount("/scopes/{scope}", routes=site.routes())])


def refusal(status: int, message: str) -> Response:
    return render("error", status, code=status, message=message)


@dataclass(frozen=True)
class _Site:
    """Its routes go in a plain router, so `request.app` and the exception handlers stay the application's."""

    lend: Lender
    user: OfRequest[Any] | None  # None for the developer, whose scope is in the path
    origin: Literal["chat"] | None
    zone: tzinfo | OfRequest[Any] | None

    def routes(self) -> list[Route]:
        reading = [self.route(path, handler, "GET") for path, handler in pages.READING.items()]
        return reading + [self.route(path, handler, "POST") for path, handler in pages.CHANGING.items()]

    def route(self, path: str, handler: pages.Handler, method: str) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                response = await self._answer(handler, path, request)
            except HTTPException as error:
                if "app" in request.scope:  # it may have a handler of its own, which leads to a sign-in
                    raise
                response = refusal(error.status_code, error.detail)
                response.headers.update(error.headers or {})
            response.headers.update(HEADERS)
            return response

        return Route(f"/{path}", endpoint, methods=[method], name=f"tiered_memory_{path}")

    async def _answer(self, handler: pages.Handler, path: str, request: Request) -> Response:
        if _is_from_elsewhere(request):
            return refusal(403, "This request came from another site, so it was refused.")
        if self.user is None:
            scope = scope_of(request.path_params.get("scope", "~"))
        elif (user := await _ask(self.user, request)) is None or user == "":
            return refusal(403, "Sign in to see what is remembered about you.")
        else:
            scope = arguments.name("What the scope function returned", user)  # never ALL_SCOPES
        zone = await _ask(self.zone, request) if callable(self.zone) else self.zone
        zone = arguments.zone.optional("timezone", zone)
        is_form, is_developer = request.method == "POST", self.user is None
        try:
            sent = await request.form(max_files=0, max_fields=2 * PAGE_SIZE) if is_form else None
        except MultiPartException:
            return refusal(400, "The form could not be read. Please go back and try again.")
        form = {name: str(value) for name, value in (sent or {}).items()}

        def answer() -> Response:
            with self.lend() as store:
                view = View(store, scope, self.origin)
                visit = Visit(view, path, request.query_params, form, zone, is_developer)
                try:
                    return handler(visit)
                except MemoryNotFoundError:  # as when Back leads to what has just been forgotten
                    return visit.go_back("forgotten" if visit.text("done") == "forgotten" else "gone")
                except (InvalidInputError, MemoryRefusedError):
                    if not is_form:
                        raise
                    return visit.go_back("refused")

        try:
            return await run_in_threadpool(answer)
        except TieredMemoryError as error:
            if is_developer:
                return refusal(503, str(error))
            _log.exception("The page could not use the store.")  # the message may name a path or a server
            return refusal(503, "Your memories cannot be reached just now. Please try again later.")


async def _ask(function: OfRequest[T], request: Request) -> T:
    """A plain function runs in a thread, since it may well wait for a database."""
    answer: Any = await run_in_threadpool(function, request)
    result: T = await answer if inspect.isawaitable(answer) else answer
    return result


def _is_from_elsewhere(request: Request) -> bool:
    """Another site may link here, but may neither read a page from a script nor send a form."""
    headers, is_form = request.headers, request.method == "POST"
    site = headers.get("sec-fetch-site")
    if site == "same-origin":  # the browser's own word, which holds behind a proxy that rewrites the host
        return False
    if is_form and site not in (None, "none"):
        return True
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
