"""One reading of one file: what the user said about it, and what they should be told.

Every reader turns its format into `Remember` operations through `Reading.memory`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias

from tiered_memory import arguments
from tiered_memory.engine.operations import Marks, Remember
from tiered_memory.errors import InvalidInputError
from tiered_memory.importing.values import DateOrder
from tiered_memory.notes import BeforeWrite, as_note, screen, without_none

FORMATS: Final = (
    "What can be imported: a ChatGPT or Claude export (the zip, its folder or its conversations.json); "
    'JSON messages with a "role" and a "content"; LangChain\'s or LlamaIndex\'s saved messages; '
    "the result of mem0's get_all; the MCP memory server's file; the items of a LangGraph store; "
    "a CSV or JSON rows with a column named text; and our own export"
)

People: TypeAlias = Literal["one", "several"]

_CHECKS: Final[dict[str, arguments.Check[Any]]] = {
    **dict.fromkeys(("scope", "session", "encoding"), arguments.name),
    "tier": arguments.tier,
    "date_order": arguments.Check(DateOrder),
    "people": arguments.Check(People),
}


class Overwrite(Remember):
    """Takes the place of an older memory with its id, and keeps no history of it."""


@dataclass
class Reading:
    scope: Any = None
    tier: Any = None
    session: Any = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    people: People | None = None
    before_write: BeforeWrite | None = None

    def __post_init__(self) -> None:
        for option, check in _CHECKS.items():
            setattr(self, option, check.optional(option, getattr(self, option)))
        self.warnings: list[str] = []  # guesses and gaps that the user may need to act on
        self.skipped = Counter[str]()  # how much was left out as a matter of course, by the reason
        self._owners: dict[str | None, str] = {}

    def memory(self, place: str, fields: Mapping[str, Any], marks: Marks | None = None) -> Remember:
        """The user's options fill in the fields that the file leaves out. `place` is for errors."""
        defaults = {"scope": self.scope, "tier": self.tier, "session": self.session}
        note = as_note(defaults | without_none(fields), f"{place}:")
        if self.scope not in (None, note.scope):
            raise refusal(place, f"its scope is {note.scope!r}, not {self.scope!r}. Drop --scope to keep it")
        return Remember(screen(note, self.before_write, f"{place}:"), marks=marks or {})

    def scope_for(self, place: str, owner: str, own_scope: str | None, fix: str = "") -> str | None:
        """For formats that name owners in their own way. The user may rename one, but never merge two."""
        scope = self.scope or own_scope
        if (other := self._owners.setdefault(scope, owner)) != owner:
            fix = fix or ("Drop --scope to keep them apart" if self.scope else "Rename one of them")
            shared = f"the scope {scope!r}" if scope else "a scope"
            raise refusal(place, f"{owner} would share {shared} with {other}. {fix}")
        return scope

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def refusal(place: str, problem: str) -> InvalidInputError:
    return InvalidInputError(f"{place}: {problem}.")
