"""Sharing a process with other threads: async twins of methods, long work that gives way, and forks."""

import asyncio
import functools
import gc
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager
from typing import Any, Concatenate, Final, Generic, ParamSpec, Self, TypeVar

Owner = TypeVar("Owner")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SPELL: Final = 0.01  # seconds of work before giving way
_LONGEST_PAUSE: Final = 0.04
_RECENTLY: Final = 2.0
_FORK_PATIENCE: Final = 5.0


class once(Generic[Owner, Result]):
    """Like `cached_property`, which on Python 3.11 makes every object wait while one works its value out."""

    def __init__(self, work: Callable[[Owner], Result]) -> None:
        self._work = work

    def __get__(self, instance: Owner, owner: object) -> Result:
        value = vars(instance)[self._work.__name__] = self._work(instance)
        return value


class Latest(Generic[Result]):
    """A table that keeps only its newest entries, for what nobody is sure to come back for."""

    def __init__(self, most: int = 1_000) -> None:
        self._entries: OrderedDict[Hashable, Result] = OrderedDict()
        self._most, self._lock = most, threading.Lock()

    def get(self, key: Hashable) -> Result | None:
        return self._entries.get(key)

    def add(self, key: Hashable, value: Result) -> Result:
        with self._lock:
            self._entries[key] = value
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        return value

    def kept(self, asked: Hashable, work: Callable[[], Result]) -> Result:
        """The result of slow work on some texts. They are known by their hash, so that none is held on to."""
        found = self.get(key := hash(asked))
        return self.add(key, work()) if found is None else found

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of an adapter may be handed a turn that the original began."""
        return self


def in_thread(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Coroutine[Any, Any, Result]]:
    """The async twin of a method, which runs it in a thread so that the event loop is never blocked."""

    @functools.wraps(method)
    async def twin(self: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # By name, so that a subclass's override is the one that runs.
        bound: Callable[Arguments, Result] = getattr(self, method.__name__)
        return await asyncio.to_thread(bound, *args, **kwargs)

    twin.__name__ = f"a{method.__name__}"
    return twin


class Pacer:
    """Lets short reads through while a thread does long work.

    A recall gives up the GIL dozens of times, and each time it would wait for the busy thread. So that thread
    pauses for long enough for a whole recall to run, but only if another has been reading lately.
    """

    def __init__(self) -> None:
        self._last_read = 0, -_RECENTLY

    def note_read(self) -> None:
        self._last_read = threading.get_ident(), time.monotonic()

    def paced(self, items: Iterable[Result]) -> Iterator[Result]:
        started = time.monotonic()
        for item in items:
            if (now := time.monotonic()) - started > _SPELL:
                reader, at = self._last_read
                is_wanted = reader != threading.get_ident() and now - at < _RECENTLY
                time.sleep(min(now - started, _LONGEST_PAUSE) if is_wanted else 0)
                started = time.monotonic()
            yield item


class Unforked(ContextDecorator):
    """Marks work that multiplies matrices. A fork waits until no other thread is within such work.

    OpenBLAS stops its threads before a fork, and hangs both processes if they are in the middle of a product.
    """

    def __init__(self) -> None:
        self._within: list[int] = []  # threads, each as often as it has entered
        self._forks, self._changed = 0, threading.Condition()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks or threading.get_ident() in self._within)
            self._within.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._within.remove(threading.get_ident())
            self._changed.notify_all()

    def _close(self) -> None:
        with self._changed:
            self._forks += 1
            # Work that takes longer is waiting for a server, or for the thread that forks.
            self._changed.wait_for(lambda: set(self._within) <= {threading.get_ident()}, _FORK_PATIENCE)

    def _open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def _reset(self) -> None:
        self._within = [thread for thread in self._within if thread == threading.get_ident()]
        self._forks, self._changed = 0, threading.Condition()


pacer, unforked = Pacer(), Unforked()


@contextmanager
def uncollected() -> Iterator[None]:
    """For the steps of loading a scope that never wait. Looking for cycles took a third of their time."""
    with unforked, ExitStack() as afterwards:  # or a forked child would never collect again
        if gc.isenabled():
            afterwards.callback(gc.enable)
            gc.disable()
        yield
