"""Bringing the profile into a commit: its new words are read, and what they change is written too."""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from itertools import pairwise
from typing import cast

from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Entry, Vectors, Versions
from tiered_memory.profile.intake import Intake
from tiered_memory.profile.known import Telling, is_message, is_note
from tiered_memory.profile.profile import Profile
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.threads import pacer

_LOOK_BACK = 8  # memories of a session, among which is the one that a new message answers


def unread(profile: Profile, settings: Settings, *, notes: bool) -> list[str]:
    """The memories that are due to be read. `notes` says whether those are, even in a scope with no chat."""
    has_chat = bool(profile.chat) and settings.notice_facts
    messages = profile.unread_messages if has_chat else ()
    return [*messages, *(profile.unread_notes if notes or has_chat else ())]


def is_unread(entry: Entry) -> bool:
    return entry.mentions is None and entry.tier is not Tier.WORKING and (is_message(entry) or is_note(entry))


def taken_in(
    snapshot: Snapshot,
    changed: Mapping[str, Versions],
    befores: Mapping[str, str],
    vectorizer: Vectorizer,
    notes: bool,
) -> dict[str, Versions]:
    """What follows from the `changed` memories. `befores` has what some of the messages answer."""
    stored, found = snapshot.contents.memories, dict(changed)
    lasting = {id: own for id, own in changed.items() if not own or own[-1].tier is not Tier.WORKING}
    profile = snapshot.profile.changed((stored.get(id, ()), own) for id, own in lasting.items())
    earlier = {id: old for id in changed for old in snapshot.get(id)[-1:]}

    @cache
    def vector_of(told: Telling) -> Vectors:
        for old in stored.get(told.entry.id, ())[-1:]:
            part = told.span if told.mention.noticed else old.parts[0]
            if old.text == told.entry.text and part in old.parts:
                return snapshot.vectors(old)[old.parts.index(part)]  # type: ignore[no-any-return]
        return vectorizer.vector(told.entry, told.mention)

    intake = Intake(profile, vectorizer.reader, vector_of)
    for id, old in earlier.items():
        if is_message(old) and any(is_unread(new) and new.text != old.text for new in changed[id][-1:]):
            found |= dict.fromkeys(intake.unsay(id), ())
    memories = ChainMap(found, cast(dict[str, Versions], stored))
    ids = unread(profile, snapshot.settings, notes=notes or vectorizer.reads_notes)
    entries = [memories[id][-1] for id in ids]
    answered = {**_answered(snapshot, found, list(filter(is_message, entries))), **befores}
    for entry in pacer.paced(sorted(entries, key=lambda entry: (entry.at, entry.seq))):
        intake.read(entry, answered.get(entry.id, ""), earlier.get(entry.id))
    return found | {id: (*memories[id][:-1], e) for id, e in intake.changes.entries.items() if memories[id]}


def _answered(
    snapshot: Snapshot, changed: Mapping[str, Versions], messages: Collection[Entry]
) -> dict[str, str]:
    """For each message, what someone else said just before it."""
    stored, sessions = snapshot.contents.memories, defaultdict[str | None, dict[str, Entry]](dict)
    is_new = {message.session for message in messages} - {m.session for m in messages if m.id in stored}
    for name in filter(None, {message.session for message in messages}):
        ids = snapshot.contents.sessions.get(name, ())
        sessions[name] = {id: stored[id][-1] for id in (ids[-_LOOK_BACK:] if name in is_new else ids)}
    for id, versions in changed.items():
        if versions and versions[-1].session in sessions:
            sessions[versions[-1].session][id] = versions[-1]
    found = {}
    for entries in sessions.values():
        spoken = (e for e in entries.values() if e.voice in ("user", "assistant") and not e.source)
        for before, entry in pairwise(sorted(spoken, key=lambda entry: (entry.at, entry.seq))):
            if before.speaker != entry.speaker and not before.withheld and before.archived == entry.archived:
                found[entry.id] = before.text
    return found
