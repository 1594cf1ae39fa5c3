"""Bringing the profile into a commit: its new words are read, and what they change is written too."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import Entry, Vectors, Versions
from tiered_memory.profile.intake import Intake, undone
from tiered_memory.profile.known import Telling, is_message, is_note
from tiered_memory.profile.profile import Profile
from tiered_memory.records import Tier
from tiered_memory.settings import Settings
from tiered_memory.threads import pacer

_LOOK_BACK = 8  # memories of a session, among which is the one that a new message answers


def unread(profile: Profile, settings: Settings, *, notes: bool) -> list[str]:
    """The memories that are due to be read. `notes` says whether those are, even in a scope with no chat."""
    has_chat = bool(profile.chat) and settings.notice_facts
    return [
        *(profile.unread_messages if has_chat else ()),
        *(profile.unread_notes if notes or has_chat else ()),
    ]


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
    profile = snapshot.profile.changed(
        (stored.get(id, ()), own) for id, own in changed.items() if _lasts(own)
    )

    def get(id: str) -> Versions:
        return found[id] if id in found else stored.get(id, ())

    def vector_of(telling: Telling) -> Vectors:
        entry, part = telling.entry, telling.span if telling.mention.noticed else None
        old = stored.get(entry.id, (None,))[-1]
        if old and old.text == entry.text and (part is None or part in old.parts):
            return snapshot.vectors(old)[old.parts.index(part) if part else 0]  # type: ignore[no-any-return]
        return vectorizer.vector(entry, telling.mention)

    for id, versions in changed.items():
        old = stored.get(id, (None,))[-1]
        if (
            old
            and versions
            and is_message(old)
            and versions[-1].mentions is None
            and old.text != versions[-1].text
        ):
            for entry, revised in undone(snapshot.profile, old):
                found[entry.id] = (*get(entry.id)[:-1], revised) if revised else ()
                profile.put((entry,), found[entry.id][-1:])
    ids = unread(profile, snapshot.settings, notes=notes or vectorizer.reads_notes)
    entries = [get(id)[-1] for id in ids]
    answered = {**_answered(snapshot, found, list(filter(is_message, entries))), **befores}
    intake = Intake(profile, vectorizer.reader, vector_of)
    for entry in pacer.paced(sorted(entries, key=lambda entry: (entry.at, entry.seq))):
        intake.read(entry, answered.get(entry.id, ""), stored.get(entry.id, (None,))[-1])
    return found | {id: (*get(id)[:-1], entry) for id, entry in intake.changes.entries.items()}


def _lasts(versions: Versions) -> bool:
    return not versions or versions[-1].tier is not Tier.WORKING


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
        spoken = (
            entry for entry in entries.values() if entry.voice in ("user", "assistant") and not entry.source
        )
        for before, entry in pairwise(sorted(spoken, key=lambda entry: (entry.at, entry.seq))):
            if before.speaker != entry.speaker and not before.withheld and before.archived == entry.archived:
                found[entry.id] = before.text
    return found
