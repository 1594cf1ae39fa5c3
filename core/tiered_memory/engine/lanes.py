"""Work that follows a reply: in order within a scope, and finished by `close()`."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

_LANES = 4


class Lanes:
    def __init__(self) -> None:
        # An executor starts its thread only when it is given work.
        self._lanes = [ThreadPoolExecutor(1, "tiered-memory-learning") for _ in range(_LANES)]
        self.finishing = threading.Event()

    def submit(self, key: Hashable, job: Callable[[], None]) -> None:
        self._lanes[hash(key) % _LANES].submit(job)

    def finish(self) -> None:
        self.finishing.set()
        for lane in self._lanes:
            lane.shutdown()

    def abandon(self) -> None:
        """Drop the work that has not begun."""
        for lane in self._lanes:
            lane.shutdown(wait=False, cancel_futures=True)
