"""What each address shows or does. A handler takes a `Visit`, and runs in a thread."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from functools import partial
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO, Any, Final, TypeAlias
from urllib.parse import parse_qsl

from starlette.responses import RedirectResponse, Response, StreamingResponse

from tiered_memory import InvalidInputError, Record
from tiered_memory.ui.rendering import anchor, link, render
from tiered_memory.ui.view import Page, View, is_turn

_SCOPES_A_PAGE: Final = 50
_DEFAULT_BUDGET: Final = 500
_LARGEST_NUMBER: Final = 1_000_000
_PLACES: Final = ("./", "memories", "memory")  # to which a change may lead back


@dataclass(frozen=True)
class Visit:
    """One request. `fields` are its query and its form, and `is_developer` chooses the wording."""

    view: View
    fields: Mapping[str, str]
    timezone: tzinfo | None  # None leaves a block's dates to the store
    is_developer: bool

    @property
    def zone(self) -> tzinfo:
        return self.timezone or UTC

    @property
    def id(self) -> str:
        return self.fields.get("id", "")

    def text(self, name: str) -> str:
        """A field that was typed. Browsers send each line break as CR LF."""
        return self.fields.get(name, "").replace("\r\n", "\n").strip()

    def number(self, name: str, default: int = 1) -> int:
        given = self.text(name) or str(default)
        if not (given.isdecimal() and len(given) < 10 and 1 <= int(given) <= _LARGEST_NUMBER):
            raise InvalidInputError(f"The {name} must be a whole number from 1 to {_LARGEST_NUMBER:,}.")
        return int(given)

    def moment(self, name: str, of_day: time) -> datetime | None:
        if not (given := self.text(name)):
            return None
        try:
            return datetime.combine(date.fromisoformat(given), of_day, self.zone)
        except ValueError:
            raise InvalidInputError(f"Give a date such as 2025-05-31, not {given!r:.40}.") from None

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        return render(template, status, visit=self, view=self.view, **values)

    def go_back(self, done: str, id: str | None = None) -> Response:
        """To the page that the form was on. The address is built afresh, so that it cannot lead elsewhere."""
        place, _, query = self.fields.get("back", "").partition("?")
        address = link(place if place in _PLACES else "./", **dict(parse_qsl(query)) | {"done": done})
        return RedirectResponse(f"{address}#{anchor(id)}" if id else address, 303)


Handler: TypeAlias = Callable[[Visit], Response]


def scopes(visit: Visit) -> Response:
    counts, wanted = visit.view.store.stats(), visit.text("q").casefold()
    found = [(scope, tiers) for scope, tiers in counts.items() if wanted in (scope or "").casefold()]
    page = Page.read(lambda offset, limit: found[offset:][:limit], visit.number("page"), _SCOPES_A_PAGE)
    total = sum(sum(tiers.values()) for tiers in counts.values())
    return visit.show("scopes", page=page, scopes=len(counts), total=total)


def profile(visit: Visit) -> Response:
    instructions = visit.view.profile("instruction", visit.number("instructions"))
    facts = visit.view.profile("fact", visit.number("page"))
    return visit.show("profile", instructions=instructions, facts=facts)


def memories(visit: Visit) -> Response:
    session = visit.fields.get("session") or None
    filters = dict(
        tier=visit.text("tier") or None,
        origin=visit.text("origin") or None,
        session=session,
        since=visit.moment("since", time.min),
        until=visit.moment("until", time.max),
    )
    if words := visit.text("q"):
        hits = visit.view.search(words, **filters)
        return visit.show("memories", page=Page(hits), groups=[hits] if hits else [])
    page = visit.view.memories(visit.number("page"), newest_first=session is None, **filters)
    return visit.show("memories", page=page, groups=list(_chats(page.items, newest_first=session is None)))


def memory(visit: Visit) -> Response:
    record = visit.view.memory(visit.id)
    return visit.show(
        "memory", record=record, exchange=visit.view.exchange(record), history=visit.view.history(record)
    )


def try_message(visit: Visit) -> Response:
    message, budget = visit.text("message"), visit.number("budget", _DEFAULT_BUDGET)
    found = visit.view.explain(message, budget=budget, timezone=visit.timezone) if message else None
    return visit.show("try", found=found, budget=budget)


def manage(visit: Visit) -> Response:
    return visit.show("manage")


def download(visit: Visit) -> Response:
    def chunks(file: IO[bytes]) -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(partial(file.read, 2**16), b"")

    file = TemporaryFile()  # noqa: SIM115 (it is closed once it has been sent)
    visit.view.export(file)
    headers = {"Content-Disposition": 'attachment; filename="memories.jsonl"'}
    return StreamingResponse(chunks(file), media_type="application/jsonl", headers=headers)


def preview_topic(visit: Visit, status: int = 200) -> Response:
    found = visit.view.forget_about(visit.text("topic"), dry_run=True)
    return visit.show("topic", status, found=found, shown=_fingerprint(found), has_changed=status != 200)


def forget_topic(visit: Visit) -> Response:
    if _fingerprint(visit.view.forget_about(visit.text("topic"), dry_run=True)) != visit.text("shown"):
        return preview_topic(visit, 409)
    visit.view.forget_about(visit.text("topic"), dry_run=False)
    return visit.go_back("forgotten")


def preview_everything(visit: Visit, status: int = 200) -> Response:
    page = visit.view.memories(visit.number("page"), newest_first=True)
    return visit.show("everything", status, page=page, shown=_newest(visit), has_changed=status != 200)


def forget_everything(visit: Visit) -> Response:
    if _newest(visit) != visit.text("shown"):
        return preview_everything(visit, 409)
    visit.view.forget_everything()
    return visit.go_back("forgotten")


def correct(visit: Visit) -> Response:
    return visit.go_back("corrected", visit.view.correct(visit.id, visit.text("text")).id)


def pin(visit: Visit) -> Response:
    return visit.go_back("pinned", visit.view.mark(visit.id, pinned=True).id)


def unpin(visit: Visit) -> Response:
    return visit.go_back("unpinned", visit.view.mark(visit.id, pinned=False).id)


def restore(visit: Visit) -> Response:
    return visit.go_back("restored", visit.view.mark(visit.id, withheld=False).id)


def promote(visit: Visit) -> Response:
    return visit.go_back("promoted", visit.view.promote(visit.id).id)


def forget(visit: Visit) -> Response:
    visit.view.forget(visit.id)
    return visit.go_back("forgotten")


# These change nothing. They answer a POST too, which keeps what was typed out of a server's log.
READING: Final[Mapping[str, Handler]] = {
    "": profile,
    "memories": memories,
    "memory": memory,
    "try": try_message,
    "manage": manage,
    "download": download,
    "topic": preview_topic,
    "everything": preview_everything,
}
CHANGING: Final[Mapping[str, Handler]] = {
    handler.__name__.replace("_", "-"): handler
    for handler in (correct, pin, unpin, restore, promote, forget, forget_topic, forget_everything)
}


def _chats(records: Iterable[Record], *, newest_first: bool) -> Iterator[list[Record]]:
    """Runs of one chat's turns, each in the order in which it was said, and runs of other memories."""
    for session, run in groupby(records, lambda record: record.session if is_turn(record) else None):
        yield list(run)[:: -1 if session and newest_first else 1]


def _fingerprint(records: Iterable[Record]) -> str:
    """A confirmation carries this, so that what is deleted is what was shown."""
    shown = [(record.scope, record.id, record.text) for record in records]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()


def _newest(visit: Visit) -> str:
    return _fingerprint(visit.view.memories(1, newest_first=True).items)
