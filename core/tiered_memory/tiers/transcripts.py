"""The recent turns of chats that are not remembered, in RAM."""

import threading
from collections.abc import Hashable, Sequence
from typing import Final, Generic, TypeVar

T = TypeVar("T")

_SESSIONS: Final = 1_000
_MESSAGES: Final = 1_000


class Transcripts(Generic[T]):
    """The sessions idle longest are dropped first. Like scratch, one is void once its scope is cleared."""

    def __init__(self) -> None:
        self._sessions: dict[Hashable, tuple[Hashable, list[T]]] = {}
        self._lock = threading.Lock()

    def get(self, session: Hashable, cleared: Hashable) -> list[T]:
        mark, messages = self._sessions.get(session, (cleared, []))
        return messages if mark == cleared else []

    def extend(self, session: Hashable, cleared: Hashable, messages: Sequence[T]) -> None:
        with self._lock:
            kept = [*self.get(session, cleared), *messages][-_MESSAGES:]
            self._sessions.pop(session, None)
            self._sessions[session] = cleared, kept
            if len(self._sessions) > _SESSIONS:
                del self._sessions[next(iter(self._sessions))]

    def drop(self, session: Hashable) -> None:
        with self._lock:
            self._sessions.pop(session, None)
