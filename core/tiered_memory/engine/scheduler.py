"""One thread for the whole process, which runs each open store's consolidation on its interval."""

import atexit
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Chore:
    """`run` is called every `interval` seconds. Unless cancelled, `finish` is, on retirement or at exit."""

    run: Callable[[], object]
    finish: Callable[[], object]
    interval: float = math.inf


class Scheduler:
    def __init__(self) -> None:
        self._reset()
        atexit.register(self._finish_all)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._due: dict[Chore, float] = {}
        self._inbox: queue.SimpleQueue[Chore | None] = queue.SimpleQueue()
        self._started = threading.Lock()

    def add(self, chore: Chore) -> None:
        self._due[chore] = time.monotonic() + chore.interval
        self._inbox.put(None)
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._work, name="tiered-memory", daemon=True).start()

    def cancel(self, chore: Chore) -> None:
        self._due.pop(chore, None)
        chore.interval = math.inf

    def retire(self, chore: Chore) -> None:
        """Safe in a finalizer, which may run while any lock is held."""
        self._inbox.put(chore)

    def _work(self) -> None:
        while True:
            wait = min(self._due.copy().values(), default=math.inf) - time.monotonic()
            with suppress(queue.Empty):
                if retired := self._inbox.get(timeout=min(max(wait, 0), 3600)):
                    self._finish(retired)
            for chore, due in self._due.copy().items():
                if due <= time.monotonic() and chore in self._due:
                    _logged(chore.run, "Consolidation failed, and will be tried again.")
                    self._due[chore] = time.monotonic() + chore.interval
                    if chore.interval == math.inf:  # cancelled while it ran
                        self.cancel(chore)

    def _finish(self, chore: Chore) -> None:
        if chore in self._due:
            _logged(chore.finish, "Closing a store failed.")
            self.cancel(chore)

    def _finish_all(self) -> None:
        for chore in self._due.copy():
            self._finish(chore)


def _logged(action: Callable[[], object], message: str) -> None:
    try:
        action()
    except Exception:
        logger.exception(message)


scheduler = Scheduler()
