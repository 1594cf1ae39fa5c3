"""Reading memories from the files that people have. The content tells the format, never the name."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Final

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing import chats, files, mem0, objects, sheets
from tiered_memory.importing.request import Request
from tiered_memory.notes import Note

__all__ = ["Export", "Request", "read"]

_EXPORTED: Final = {"format", "history"}  # keys that only an export has


@dataclass(frozen=True)
class Export:
    """Our own format, which `import_jsonl` checks and reads."""

    file: Path | IO[str]
    request: Request

    def __post_init__(self) -> None:
        if self.request.tier or self.request.session:
            raise InvalidInputError("An export keeps its own tiers and sessions. Drop --tier and --session.")

    def check(self, note: Note) -> Note:
        """For `before_write`."""
        if self.request.scope not in (None, note.scope):
            raise InvalidInputError(
                f"An export keeps its own scopes, and this one has {note.scope or 'unscoped memories'!r}. "
                "Drop --scope."
            )
        return note


def read(file: str, request: Request) -> Export | list[Note]:
    """Every row is checked here, so a bad one is reported before anything is stored."""
    if files.starts_with(file, b'{"format": '):  # as we wrote it, so it can be streamed at any size
        return Export(Path(file), request)
    text = files.read_text(file, request)
    if not objects.looks_like_json(text):
        return sheets.notes(text, request)
    if objects.first_keys(text) >= _EXPORTED:
        return Export(io.StringIO(text, newline=None), request)
    items = objects.items(text)
    if items and items[0].keys() >= _EXPORTED:
        raise InvalidInputError(
            "An export has one memory a line, not a list of them. Use the file as written."
        )
    return (
        mem0.notes(items, request) if any("memory" in item for item in items) else chats.notes(items, request)
    )
