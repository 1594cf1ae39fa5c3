"""A request to remember something, checked but not yet stored."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeAlias, TypedDict

from pydantic import BaseModel, ConfigDict, ValidationError

from tiered_memory import arguments
from tiered_memory.arguments import (
    Duration,
    Fraction,
    JsonObject,
    Moment,
    Name,
    NameLike,
    Names,
    Text,
    TierLike,
    TimeLike,
)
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
    """The keywords of `remember`, for type checkers."""

    scope: NameLike | None
    tier: TierLike | None
    id: NameLike | None
    importance: float | None
    metadata: Mapping[str, Any] | None
    speaker: NameLike | None
    session: NameLike | None
    at: TimeLike | None
    ttl: timedelta | None
    pinned: bool | None
    progress: bool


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


def as_note(fields: Mapping[str, Any] | Note, label: str = "") -> Note:
    try:
        return Note.model_validate(fields)
    except ValidationError as error:
        raise arguments.explain(error, label) from None


def as_episode(**fields: object) -> Episode:
    try:
        return Episode.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise arguments.explain(error) from None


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
    note = as_note(
        {**defaults, **{name: value for name, value in fields.items() if value is not None}}, label
    )
    if defaults.get("scope") is not None and note.scope != arguments.name("scope", defaults["scope"]):
        raise InvalidInputError(
            f"{label} scope differs from the call's scope. Give only one of them.".strip()
        )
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


def screen_episode(episode: Episode, note: Note, hook: BeforeWrite | None) -> Episode:
    """Each field is stored on its own, so the hook sees each as the text of `note`."""

    def screened(text: str) -> str:
        return screen(note.model_copy(update={"text": text}), hook).text

    texts = {name: screened(text) for name, text in episode if isinstance(text, str)}
    return as_episode(**texts, participants=[screened(name) for name in episode.participants])
