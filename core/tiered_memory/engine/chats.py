"""What an object keeps in RAM for its chats: the turns that are not remembered, and facts still to learn."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, Generic, TypeVar

from tiered_memory.entry import Entry
from tiered_memory.threads import Latest

T = TypeVar("T")

_SESSIONS: Final = 1_000
_MESSAGES: Final = 1_000
_THREADS: Final = 4


class Transcripts(Generic[T]):
    """The sessions idle longest are dropped first. Like scratch, one is void once its scope is cleared."""

    def __init__(self) -> None:
        self._sessions: Latest[tuple[Hashable, list[T]]] = Latest(_SESSIONS)
        self._lock = threading.Lock()

    def get(self, session: Hashable, cleared: Hashable) -> list[T]:
        mark, messages = self._sessions.get(session) or (cleared, [])
        return messages if mark == cleared else []

    def extend(self, session: Hashable, cleared: Hashable, messages: Sequence[T]) -> None:
        with self._lock:
            self._sessions.add(session, (cleared, [*self.get(session, cleared), *messages][-_MESSAGES:]))

    def drop(self, session: Hashable) -> None:
        with self._lock:
            self._sessions.drop(session)


class LearningQueue:
    """Work that follows a reply. It runs in order within a scope, and `close()` waits for it."""

    def __init__(self) -> None:
        # An executor starts its thread only when it is given work.
        self._executors = [ThreadPoolExecutor(1, "tiered-memory-learning") for _ in range(_THREADS)]
        self.finishing = threading.Event()
        self._expected: dict[Future[None], tuple[Hashable, Entry]] = {}

    def submit(self, key: Hashable, job: Callable[[], None], like: Entry) -> None:
        """`like` stands for the facts that the job may store, so that a filter can be tried on them."""
        future = self._executors[hash(key) % _THREADS].submit(job)
        self._expected[future] = key, like
        future.add_done_callback(self._expected.pop)

    def expected(self, key: Hashable) -> list[Entry]:
        return [like for own, like in self._expected.copy().values() if own == key]

    def finish(self) -> None:
        self.finishing.set()
        for executor in self._executors:
            executor.shutdown()

    def abandon(self) -> None:
        """Drop the work that has not begun."""
        for executor in self._executors:
            executor.shutdown(wait=False, cancel_futures=True)
