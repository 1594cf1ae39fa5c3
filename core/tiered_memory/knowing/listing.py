"""A user's profile, as callers get it."""

from collections.abc import Iterator
from itertools import islice
from typing import Final
from weakref import WeakKeyDictionary

from tiered_memory.engine import Engine
from tiered_memory.engine.recalling import profile_of
from tiered_memory.entry import Address, to_datetime
from tiered_memory.facts.profile import Known, Listed, Profile
from tiered_memory.records import Fact, FactKind, Facts, Origin

# A profile never changes, so each selection is made once, and a page then costs only its own lines.
_selections: Final[WeakKeyDictionary[Profile, dict[tuple[FactKind | None, Origin | None], list[Listed]]]] = (
    WeakKeyDictionary()
)


def profile(
    engine: Engine,
    address: Address,
    kind: FactKind | None,
    origin: Origin | None,
    *,
    offset: int,
    limit: int | None,
    newest_first: bool,
) -> list[Fact]:
    snapshot = engine.snapshot(address)
    engine.check_embedder_of(snapshot)
    selected = _selected(profile_of(engine, snapshot), kind, origin)
    lines: Iterator[Listed] = reversed(selected) if newest_first else iter(selected)
    current = (
        line
        for line in lines
        if (engine.settings.notice_facts or not line.fact.noticed)
        and (line.fact.entry.expires_at is None or snapshot.get(line.fact.entry.id))
    )
    return Facts(
        Fact(
            id=fact.id,
            text=fact.text,
            kind=_kind(fact),
            at=to_datetime(fact.at),
            source=fact.entry.id,
            replaces=older.text if older and origin in (None, older.entry.origin) else None,
            speaker=fact.speaker,
            pinned=fact.entry.pinned,
        )
        for fact, older in islice(current, offset, None if limit is None else offset + limit)
    )


def _selected(profile: Profile, kind: FactKind | None, origin: Origin | None) -> list[Listed]:
    made = _selections.setdefault(profile, {})
    if (kind, origin) not in made:
        made[kind, origin] = [
            line
            for line in profile.listing(now=0)  # what has expired is left out as the page is read
            if kind in (None, _kind(line.fact)) and origin in (None, line.fact.entry.origin)
        ]
    return made[kind, origin]


def _kind(fact: Known) -> FactKind:
    return "fact" if fact.kind == "fact" else "instruction"
