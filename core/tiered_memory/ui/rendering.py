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
from tiered_memory.entry import to_datetime
from tiered_memory.profile import removal
from tiered_memory.ui.confirming import key_of

_STYLE: Final = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
_STYLE_HASH: Final = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_UNSCOPED: Final = "~"
# Line breaks, tabs, the marks that right-to-left text needs, and the flags that are spelt with tags.
_AS_TYPED: Final = re.compile(
    "([\n\t\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]|🏴[\U000e0061-\U000e007a]{5}\U000e007f)"
)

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


def segment_of(scope: str | None) -> str:
    """A scope as one part of a path. Servers decode %2F and browsers resolve "..", so we escape with ~."""
    if scope is None:
        return _UNSCOPED
    return quote(scope, safe="@").replace("~", "%7E").replace(".", "%2E").replace("%", "~")


def scope_of(segment: str) -> str | None:
    return None if segment == _UNSCOPED else unquote(segment.replace("~", "%"))


def _around(text: str, typed: str, limit: int) -> tuple[str, str, str]:
    """What comes before a word that was typed, the word, and what follows, in about `limit` characters."""
    found = re.search("|".join(f"(?<![a-z]){re.escape(word)}" for word in typed.split()), text, re.IGNORECASE)
    start, end = found.span() if found else (0, 0)
    lead = max(limit // 2, limit - len(text) + start)
    before = text[:start] if start <= lead else f"…{text[start - lead : start]}"
    return before, text[start:end], clipped(text[end:], max(limit - len(before), 1))


def _local(at: datetime | int, zone: tzinfo) -> datetime:
    at = to_datetime(at) if isinstance(at, int) else at
    return at.astimezone(zone) if 1 < at.year < 9999 else at  # it could overflow at the calendar's ends


def _readable(value: object) -> object:
    """Spells out the characters that would hide text, or force it to read backwards."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    parts = _AS_TYPED.split(value.replace("\r\n", "\n"))
    return "".join(part if place % 2 else visible(part) for place, part in enumerate(parts))


_templates: Final = jinja2.Environment(
    loader=jinja2.PackageLoader("tiered_memory.ui"),
    autoescape=True,
    finalize=_readable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(style=Markup(_STYLE), link=link, tiers=list(Tier), removal=removal)
_templates.filters.update(
    around=_around,
    clipped=clipped,
    counted=counted,
    json=lambda text: json.dumps(json.loads(text), ensure_ascii=False, indent=2),
    key=key_of,
    local=_local,
    name=visible,
    segment=segment_of,
    shares=shares,
    thousands="{:,}".format,
)
