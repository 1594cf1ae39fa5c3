"""Turning values into HTML. Every address is relative, so the page works under any prefix or proxy."""

import base64
import hashlib
import json
import re
from datetime import datetime, tzinfo
from importlib.resources import files
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from tiered_memory import Tier
from tiered_memory.display.wording import clipped, counted, shares, visible
from tiered_memory.ui.view import is_reply, is_standing, is_turn

_STYLE: Final = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
_STYLE_HASH: Final = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_UNSCOPED: Final = "~"

HEADERS: Final = {
    # There is no script, so even markup that slipped through could neither run nor fetch anything.
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status, HEADERS)


def link(place: str, /, **query: object) -> str:
    """Ids go in addresses, since a browser would alter a line break in a form's field."""
    given = {name: value for name, value in query.items() if value}
    return f"{place}?{urlencode(given)}" if given else place


def anchor(id: str) -> str:
    return f"m{hashlib.sha256(id.encode()).hexdigest()[:12]}"


def segment_of(scope: str | None) -> str:
    """A scope as one part of a path. Servers decode %2F and browsers resolve "..", so we escape with ~."""
    if scope is None:
        return _UNSCOPED
    return quote(scope, safe="@").replace("~", "%7E").replace(".", "%2E").replace("%", "~")


def scope_of(segment: str) -> str | None:
    return None if segment == _UNSCOPED else unquote(segment.replace("~", "%"))


def _around(text: str, words: str, limit: int) -> tuple[str, str, str]:
    """What comes before the words, the words, and what follows, in about `limit` characters."""
    before, words, after = text.partition(words) if words and words in text else ("", "", text)
    room = max(limit - len(words), 40)
    lead = max(room // 2, room - len(after))
    before = before if len(before) <= lead else f"…{before[-lead:]}"
    return before, clipped(words, limit), clipped(after, room - len(before) + 1)


def _local(at: datetime, zone: tzinfo) -> datetime:
    return at.astimezone(zone) if 1 < at.year < 9999 else at  # it could overflow at the calendar's ends


def _readable(value: object) -> object:
    """Spells out the characters that would hide or reorder text. Line breaks and tabs stay."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return re.sub(r"[^\n\t]+", lambda run: visible(run[0]), value.replace("\r\n", "\n"))


_templates: Final = jinja2.Environment(
    loader=jinja2.PackageLoader("tiered_memory.ui"),
    autoescape=True,
    finalize=_readable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(style=Markup(_STYLE), link=link, tiers=[tier.value for tier in Tier])
_templates.tests.update(reply=is_reply, standing=is_standing, turn=is_turn)
_templates.filters.update(
    anchor=anchor,
    around=_around,
    clipped=clipped,
    counted=counted,
    json=lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    local=_local,
    name=visible,
    segment=segment_of,
    shares=shares,
    thousands="{:,}".format,
)
