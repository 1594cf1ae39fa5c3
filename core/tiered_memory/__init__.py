"""Long-term memory for LLM applications: the most useful facts per token, for the right user only."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiered_memory.conversation import Conversation
    from tiered_memory.entry import Statement
    from tiered_memory.errors import (
        EmbedderMismatchError,
        InvalidInputError,
        MemoryNotFoundError,
        MemoryRefusedError,
        ModelError,
        StorageError,
        StoreLockedError,
        TieredMemoryError,
    )
    from tiered_memory.events import Consolidation, Erasure, Event, Move
    from tiered_memory.memory import TieredMemory
    from tiered_memory.notes import Note
    from tiered_memory.reading.reader import Comparison, Needs, Reader
    from tiered_memory.reading.trained import TrainedReader
    from tiered_memory.records import ALL_SCOPES, Context, Explanation, Fact, Hit, Miss, Record, Tier
    from tiered_memory.settings import Retention, Settings
else:

    def __getattr__(name: str) -> object:
        # On demand, so that the command line's help does not wait for Chroma to load.
        if name in __all__:
            light = "errors", "records", "events", "notes", "settings", "reading.reader", "reading.trained"
            for room in *light, "memory":
                if hasattr(module := import_module(f"{__name__}.{room}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "ALL_SCOPES",
    "Comparison",
    "Consolidation",
    "Context",
    "Conversation",
    "EmbedderMismatchError",
    "Erasure",
    "Event",
    "Explanation",
    "Fact",
    "Hit",
    "InvalidInputError",
    "MemoryNotFoundError",
    "MemoryRefusedError",
    "Miss",
    "ModelError",
    "Move",
    "Needs",
    "Note",
    "Reader",
    "Record",
    "Retention",
    "Settings",
    "Statement",
    "StorageError",
    "StoreLockedError",
    "Tier",
    "TieredMemory",
    "TieredMemoryError",
    "TrainedReader",
]
