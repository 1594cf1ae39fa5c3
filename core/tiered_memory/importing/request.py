"""What the user said about a file, and how it applies to each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing.times import DateOrder
from tiered_memory.notes import Note, as_note


@dataclass(frozen=True)
class Request:
    """`remark` is told of whatever was guessed or left out, so that none of it happens in silence."""

    scope: str | None
    tier: str | None
    session: str | None
    date_order: DateOrder | None
    encoding: str | None
    remark: Callable[[str], None]

    def note(self, line: int, fields: Mapping[str, Any]) -> Note:
        defaults = {"scope": self.scope, "tier": self.tier, "session": self.session}
        given = {name: value for name, value in fields.items() if value is not None}
        note = as_note(defaults | given, f"line {line}:")
        if self.scope not in (None, note.scope):
            raise bad_line(
                line, f"its scope is {note.scope!r}, not {self.scope!r}. Drop --scope to keep them"
            )
        return note


def bad_line(line: int, problem: str) -> InvalidInputError:
    return InvalidInputError(f"line {line}: {problem}.")
