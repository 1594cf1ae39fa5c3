"""One request: what it asks for, and the addresses that lead on from it."""

from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from itertools import islice
from typing import Any, Final, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from starlette.responses import RedirectResponse, Response

from tiered_memory.entry import to_micros
from tiered_memory.ui.confirming import key_of
from tiered_memory.ui.rendering import link, render
from tiered_memory.ui.view import View

T = TypeVar("T")

PAGE_SIZE: Final = 50
_PLACES: Final = ("memories", "memory", "manage")  # to which a change may lead back, besides the profile


class Page(NamedTuple, Generic[T]):
    items: list[T]
    number: int
    has_more: bool
    total: int | None


@dataclass(frozen=True)
class Visit:
    """A value that makes no sense is passed over, so that an old or mangled address still shows a page."""

    view: View
    place: str
    query: Mapping[str, str]
    form: Mapping[str, str]
    timezone: tzinfo | None  # None leaves a block's dates to the store
    is_developer: bool

    @property
    def id(self) -> str:
        return self.query.get("id", "")

    def text(self, name: str) -> str:
        """Browsers send each line break as CR LF."""
        return self.form.get(name, self.query.get(name, "")).replace("\r\n", "\n").strip()

    def number(self, name: str, default: int = 1) -> int:
        given = self.text(name)
        return max(int(given), 1) if given.isdecimal() and len(given) < 8 else default

    def moment(self, name: str, of_day: time) -> int | None:
        with suppress(ValueError):
            day = date.fromisoformat(self.text(name))
            return to_micros(datetime.combine(day, of_day, self.timezone or UTC))
        return None

    def page(self, items: Iterable[T], name: str = "page") -> Page[T]:
        number, total = self.number(name), len(items) if isinstance(items, Sized) else None
        if total is not None:  # the last page may just have been emptied
            number = min(number, max(total - 1, 0) // PAGE_SIZE + 1)
        found = list(islice(items, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
        return Page(found[:PAGE_SIZE], number, len(found) > PAGE_SIZE, total)

    def show(self, template: str, **values: Any) -> Response:
        return render(template, visit=self, view=self.view, zone=self.timezone or UTC, **values)

    def here(self, **changes: object) -> str:
        return link(self.place or "./", **{**self.query, "done": None, **changes})

    def back(self, done: str | None = None) -> str:
        """The page that led here. The address is built afresh, so that it cannot lead elsewhere."""
        place, _, query = self.query.get("back", "").partition("?")
        address = link(place if place in _PLACES else "./", **dict(parse_qsl(query)) | {"done": done})
        return f"{address}#{key_of(self.id)}" if self.id else address

    def go_back(self, done: str) -> Response:
        """Every form ends in a redirect, so that Back and reload never send it again."""
        return RedirectResponse(self.back(done), 303)
