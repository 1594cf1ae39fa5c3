"""A request to remember something, checked but not yet stored."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Final, TypeAlias, TypedDict

from pydantic import BaseModel, ConfigDict

from tiered_memory import arguments
from tiered_memory.arguments import Duration, Fraction, JsonObject, Moment, Name, Names, Text
from tiered_memory.errors import InvalidInputError, MemoryRefusedError
from tiered_memory.records import Tier


class Note(BaseModel):
    """The fields of `remember`. None means that the caller left one out."""

    model_config = ConfigDict(frozen=True, extra="forbid", revalidate_instances="always")

    text: Text
    scope: Name | None = None
    tier: Tier | None = None
    id: Name | None = None
    importance: Fraction | None = None
    metadata: JsonObject | None = None
    speaker: Name | None = None
    session: Name | None = None
    at: Moment | None = None
    ttl: Duration | None = None
    pinned: bool | None = None


class Fields(TypedDict, total=False):
    """The keywords of `remember`."""

    scope: arguments.NameLike | None
    tier: arguments.TierLike | None
    id: arguments.NameLike | None
    importance: float | None
    metadata: Mapping[str, Any] | None
    speaker: arguments.NameLike | None
    session: arguments.NameLike | None
    at: arguments.TimeLike | None
    ttl: timedelta | None
    pinned: bool | None
    progress: bool | None


class Episode(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    event: Text
    context: Text | None = None
    outcome: Text | None = None
    participants: Names = []

    @property
    def text(self) -> str:
        details = {"Context": self.context, "Outcome": self.outcome, "With": ", ".join(self.participants)}
        return "; ".join([self.event, *(f"{label}: {value}" for label, value in details.items() if value)])


BeforeWrite: TypeAlias = Callable[[Note], Note | str | None]

_notes: Final = arguments.Check[Note](Note)
_episodes: Final = arguments.Check[Episode](Episode)


def as_note(fields: Mapping[str, Any] | Note, label: str = "") -> Note:
    return _notes(label, fields)


def as_episode(**fields: object) -> Episode:
    return _episodes("", without_none(fields))


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    """None stands for a field that was left out."""
    return {name: value for name, value in fields.items() if value is not None}


def is_single(what: object) -> bool:
    return isinstance(what, str | bytes | Mapping) or not isinstance(what, Iterable)


def as_notes(what: Any, defaults: Mapping[str, Any], hook: BeforeWrite | None) -> list[Note]:
    """`what` is a text, a dict of fields or a list of either. An error in a list names the item."""
    as_note({"text": "-", **defaults})  # a bad keyword is no item's fault
    if is_single(what):
        return [screen(_note(what, defaults, ""), hook)]
    labelled = ((f"item {number}:", item) for number, item in enumerate(what))
    return [screen(_note(item, defaults, label), hook, label) for label, item in labelled]


def _note(item: object, defaults: Mapping[str, Any], label: str) -> Note:
    fields = item if isinstance(item, Mapping) else {"text": item}
    note = as_note({**defaults, **without_none(fields)}, label)
    if arguments.name.optional("scope", defaults.get("scope")) not in (None, note.scope):
        raise InvalidInputError(f"{label} scope differs from the call's scope. Give only one.".strip())
    return note


def screen(note: Note, hook: BeforeWrite | None, label: str = "") -> Note:
    """Let the user's hook redact or refuse a note."""
    if hook is None:
        return note
    verdict = hook(note)
    if verdict is None:
        raise MemoryRefusedError(f"{label} before_write refused this memory, by returning None.".strip())
    changed = verdict if isinstance(verdict, Note) else note.model_copy(update={"text": verdict})
    if changed.scope != note.scope:
        raise InvalidInputError("before_write must not change a memory's scope.")
    return as_note(changed, f"{label} after before_write,".strip())


def screen_text(text: str, note: Note, hook: BeforeWrite | None) -> str:
    """For words that are stored beside a note's own. The hook sees them as its text."""
    return screen(note.model_copy(update={"text": text}), hook).text


def screen_episode(episode: Episode, note: Note, hook: BeforeWrite | None) -> Episode:
    texts = {name: screen_text(text, note, hook) for name, text in episode if isinstance(text, str)}
    return as_episode(**texts, participants=[screen_text(name, note, hook) for name in episode.participants])
