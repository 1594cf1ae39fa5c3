"""What each address shows or does. A handler takes a `Visit`, and runs in a thread."""

from collections.abc import Callable, Iterable, Mapping
from datetime import time
from itertools import groupby
from typing import Final, TypeAlias

from starlette.responses import RedirectResponse, Response

from tiered_memory import MemoryNotFoundError, Tier
from tiered_memory.entry import Entry
from tiered_memory.filters import Filter
from tiered_memory.profile.known import Known
from tiered_memory.reading.subjects import TOPICS
from tiered_memory.records import Origin
from tiered_memory.ui import confirming
from tiered_memory.ui.view import Line, View
from tiered_memory.ui.visit import Visit

Handler: TypeAlias = Callable[[Visit], Response]

_GROUPS: Final = ("instruction", *TOPICS)
_ORIGINS: Final[Mapping[str, Origin]] = {"chat": "chat", "application": "application"}


def scopes(visit: Visit) -> Response:
    engine, counts, wanted = visit.view.engine, visit.view.store.stats(), visit.text("q").casefold()
    found = [(scope, tiers) for scope, tiers in counts.items() if wanted in (scope or "").casefold()]
    stored = {} if counts else engine.store.backend.every_summary()
    others = {address.namespace or "" for address, summary in stored.items() if summary.counts}
    return visit.show("scopes", page=visit.page(found), counts=counts, others=sorted(others))


def profile(visit: Visit) -> Response:
    view, (current, ended) = visit.view, visit.view.known()
    page = visit.page(sorted(current, key=_group))
    return visit.show("profile", page=page, groups=_by_topic(view, page.items), ended=ended)


def memories(visit: Visit) -> Response:
    view, typed, session = visit.view, visit.text("q"), visit.query.get("session") or None
    tiers = frozenset(tier for tier in Tier if tier == visit.text("tier")) or None
    since, until = visit.moment("since", time.min), visit.moment("until", time.max)
    filter = Filter(tiers, session, since=since, until=until, origin=_ORIGINS.get(visit.text("origin")))
    found = view.search(typed, filter) if typed else view.memories(filter, newest_first=not session)
    page = visit.page(found)
    return visit.show("memories", page=page, groups=[page.items] if typed else _chats(page.items))


def memory(visit: Visit) -> Response:
    if not (versions := visit.view.history(visit.id)):
        raise MemoryNotFoundError(visit.id)
    return visit.show("memory", entry=versions[-1], earlier=versions[:-1])


def try_message(visit: Visit) -> Response:
    message, budget = visit.text("message"), visit.number("budget", 500)
    found = visit.view.explain(message, budget, visit.timezone) if message else None
    return visit.show("try", found=found, budget=budget)


def download(visit: Visit) -> Response:
    view, ending = visit.view, "jsonl" if visit.text("format") == "jsonl" else "html"
    (current, ended), entries = view.known(), view.memories(Filter())
    if ending == "jsonl":
        response = Response("".join(view.exported(e.id) for e in entries), media_type="application/jsonl")
    else:
        response = visit.show("copy", groups=_by_topic(view, current), ended=ended, chats=_chats(entries))
    response.headers["Content-Disposition"] = f'attachment; filename="memories.{ending}"'
    return response


def save(visit: Visit) -> Response:
    if visit.id:
        visit.view.correct(visit.id, visit.text("text"))
    else:
        visit.view.add(visit.text("text"), "instruction" if visit.text("kind") == "instruction" else "fact")
    return visit.go_back("corrected" if visit.id else "added")


def change(visit: Visit) -> Response:
    view, id, to = visit.view, visit.id, visit.text("to")
    view.find(id)
    if to == "ended":
        view.end(id)
    elif to == "restored":
        view.store.update(id, scope=view.scope, withheld=False)
    elif to == "promoted" and visit.is_developer:
        view.store.promote(id, scope=view.scope)
    elif to in ("pinned", "unpinned"):
        view.store.update(id, scope=view.scope, pinned=to == "pinned")
    return visit.go_back(to)


def preview(visit: Visit) -> Response:
    view, choose = visit.view, confirming.choice(visit.view, visit.query)
    loss, rows, shown = confirming.listed(view, choose(view.engine.known(view.address)))
    if not rows and visit.id:
        raise MemoryNotFoundError(visit.id)
    return visit.show("forget", takes=loss.sure, page=visit.page(rows), shown=shown)


def forget(visit: Visit) -> Response:
    """A browser sends only the ticked boxes, so the form also names all that it listed."""
    shown, page = visit.text("shown"), visit.form.get("page")
    choose = confirming.choice(visit.view, visit.query)
    unticked = {*visit.text("keep").split(), *visit.text("listed").split()} - visit.form.keys()
    if not page and (outcome := confirming.confirm(visit.view, choose, shown, unticked)) != "changed":
        return visit.go_back(outcome)
    return RedirectResponse(visit.here(page=page, shown=shown, keep=" ".join(sorted(unticked))), 303)


READING: Final[Mapping[str, Handler]] = {
    "": profile,
    "memories": memories,
    "memory": memory,
    "try": try_message,
    "manage": lambda visit: visit.show("manage"),
    "download": download,
    "write": lambda visit: visit.show("write", text=visit.view.find(visit.id)[1] if visit.id else ""),
    "forget": preview,
}
CHANGING: Final[Mapping[str, Handler]] = {"write": save, "change": change, "forget": forget}


def _group(fact: Known) -> int:
    return _GROUPS.index(fact.shown.topic if fact.kind == "fact" else "instruction")


def _by_topic(view: View, facts: Iterable[Known]) -> dict[str, list[Line]]:
    return {_GROUPS[n]: [*map(view.line, run)] for n, run in groupby(sorted(facts, key=_group), _group)}


def _chats(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Runs of one chat's turns, each in the order in which it was said, and runs of other memories."""
    runs = groupby(entries, lambda entry: entry.session if entry.voice else None)
    return [sorted(run, key=lambda e: (e.at, e.seq)) if session else list(run) for session, run in runs]
