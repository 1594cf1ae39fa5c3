"""What remembering, updating and importing do to a memory's versions. Pure functions."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Final

from tiered_memory.entry import FOREVER, MICROSECOND, Entry, Versions, digest, to_micros, utc_offset
from tiered_memory.errors import InvalidInputError
from tiered_memory.notes import Note, without_none
from tiered_memory.profile.known import is_message
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.tiers.rules import height, moved

# Whoever writes a memory's words again owns them, and restores them if they were withheld.
_OWN_WORDS: Final = {"by_model": False, "withheld": False, "holds": ()}
_AS_GIVEN: Final = ("text", "importance", "speaker", "session", "pinned")


def chosen_tier(note: Note, default: Tier) -> Tier:
    """Nobody pins a memory in order to lose it."""
    return note.tier or (Tier.SEMANTIC if note.pinned and height(default) < 2 else default)


def identity(note: Note, tier: Tier, now: int) -> str:
    """A fact said twice is one memory. An event that recurs is several."""
    if note.id is not None:
        return note.id
    if tier is Tier.EPISODIC:
        return digest(note.text.strip(), to_micros(note.at) if note.at else now, note.speaker, note.session)
    return digest(note.text.strip())


def remembered(
    versions: Versions, note: Note, marks: Mapping[str, Any], fresh: Entry, spare_seq: int, settings: Settings
) -> tuple[Versions, Entry]:
    """The memory after `note`, and the version that holds it. `fresh` is the note as a new memory."""
    now = fresh.created_at
    if not versions:
        versions = moved((fresh,), fresh.tier, now, settings)
        return versions, versions[0]
    current = versions[-1]
    start = fresh.at if note.at else max(now, current.valid_from)
    held = versions[max(bisect_right(versions, start, key=lambda version: version.valid_from) - 1, 0)]
    changes = _changes(without_none(dict(note)), now)
    changes |= {**_OWN_WORDS, "source": None, **marks}
    if held.text.strip() == note.text.strip():
        changes |= dict(text=held.text, at=max(held.at, fresh.at), valid_from=min(held.valid_from, start))
        written = _reread(held, replace(held, **changes, reinforcements=held.reinforcements + 1))
        if fresh.at > held.at and (written.by_model or is_message(written)):  # it is true again, as of now
            written = replace(written, stale=(), mentions=None)
        versions = _without(versions, held)
    else:
        changes |= dict(at=fresh.at, offset=fresh.offset, seq=fresh.seq, valid_from=start)
        written = _successor(current, changes)
        if note.at and held.valid_from <= start < held.at:
            # The held value was said again later, so it holds both before this one and after.
            before = replace(held, seq=spare_seq, at=held.valid_from, spans=(), vectors=None)
            versions = _with(_with(_without(versions, held), before), replace(held, valid_from=held.at))
    rises, sidesteps = height(fresh.tier) > height(current.tier), height(fresh.tier) == height(current.tier)
    tier = fresh.tier if rises or (sidesteps and note.tier) else current.tier
    versions = moved(_with(versions, written), tier, now, settings)
    return versions, versions[_place(versions, written)]


def first_version(
    note: Note, marks: Mapping[str, Any], tier: Tier, seq: int, clock: datetime, settings: Settings
) -> Entry:
    """The note as a new memory."""
    now, defaults = to_micros(clock), {"importance": settings.default_importance, "at": clock}
    fields = _changes(defaults | without_none(dict(note)), now) | dict(marks)
    id = identity(note, tier, now)
    return Entry(id=id, seq=seq, tier=tier, created_at=now, valid_from=fields["at"], spans=(), **fields)


def updated(versions: Versions, given: Mapping[str, Any], seq: int, now: int, settings: Settings) -> Versions:
    """The memory with the `given` fields changed. Only a new text makes a new version."""
    current = versions[-1]
    tier = given.get("tier", current.tier)
    if tier is Tier.WORKING and current.tier is not tier:
        raise InvalidInputError("tier cannot go back to working, which is not stored. Use forget() instead.")
    changes = _changes(given, now)
    if changes.get("text", current.text) != current.text:
        start = max(changes.get("at", now), current.valid_from)
        source = current.source or (current.id if current.by_model else None)  # so that it stays a chat's
        written = _successor(
            current, changes | {"seq": seq, "valid_from": start, "source": source, **_OWN_WORDS}
        )
    else:
        if "at" in changes:  # but it stays the current version
            changes["valid_from"] = max([changes["at"], *(past.valid_from + 1 for past in versions[-2:-1])])
        written, versions = _reread(current, replace(current, **changes)), versions[:-1]
    versions = _with(versions, written)
    return moved(versions, tier, now, settings) if tier is not current.tier or "ttl" in given else versions


def merged(versions: Versions, imported: Versions, now: int, settings: Settings) -> Versions:
    """The memory with those of the imported versions that it lacks."""
    keys, values = {version.key for version in versions}, {(v.text, v.valid_from) for v in versions}
    lacking = [new for new in imported if new.key not in keys and (new.text, new.valid_from) not in values]
    if not lacking:
        return versions
    by_key = {version.key: version for version in (*versions, *lacking)}
    whole = tuple(sorted(by_key.values(), key=lambda version: version.order))
    tier = max((version.tier for version in reversed(whole)), key=height)
    if all(version.tier is tier for version in whole):
        return whole
    return moved(tuple(replace(version, tier=tier) for version in whole), tier, now, settings)


def _changes(given: Mapping[str, Any], now: int) -> dict[str, Any]:
    """A note's fields as an entry's."""
    changes = {name: given[name] for name in given.keys() & _AS_GIVEN}
    if "metadata" in given:
        changes["metadata"] = json.dumps(given["metadata"] or {}, separators=(",", ":"))
    if "at" in given:
        changes |= {"at": to_micros(given["at"]), "offset": utc_offset(given["at"])}
    if "ttl" in given:
        changes["ttl_ends_at"] = given["ttl"] and now + given["ttl"] // MICROSECOND
    return changes


def _successor(current: Entry, changes: Mapping[str, Any]) -> Entry:
    # An episode's old event must not outlive the text that told of it.
    episode = current.episode and json.dumps(json.loads(current.episode) | {"event": changes["text"]})
    blank = replace(current, episode=episode, stale=(), mentions=None)
    return replace(blank, **changes, spans=(), vectors=None)


def _reread(old: Entry, new: Entry) -> Entry:
    """A pin may make a note an instruction, and who said something decides what it tells."""
    is_pinned = old.pinned != new.pinned and old.origin == "application" and old.voice is None
    is_same = (old.speaker, old.by_model) == (new.speaker, new.by_model) and not is_pinned
    return new if is_same else replace(new, mentions=None)


def _place(versions: Versions, version: Entry) -> int:
    return bisect_left(versions, version.order, key=lambda other: other.order)


def _with(versions: Versions, version: Entry) -> Versions:
    """Words that were due to be deleted go now, since only a current version can expire."""
    versions = versions if version.holds else tuple(v for v in versions if v.held_until == FOREVER)
    place = _place(versions, version)
    return (*versions[:place], version, *versions[place:])


def _without(versions: Versions, version: Entry) -> Versions:
    place = _place(versions, version)
    return versions[:place] + versions[place + 1 :]
