"""A seeded scheduler that runs threads one at a time, on virtual time, over a network that fails.

Chroma is real, with Cloud's quotas and disorder. A thread runs until it sends a request, sleeps or waits for
a lock, and only the seed decides which goes next and what becomes of each request. So a schedule replays, and
a long stall costs nothing.
"""

import _thread
import heapq
import math
import threading
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count
from unittest import mock

import httpx

from tests.stress.cloud import ROWS, as_cloud

FAULTS = ("pause", "pause the reply", "drop", "drop the reply", "delay", "repeat", "cut off")
MOST_STEPS = 100_000  # past which a schedule is taken to go round in circles
PATIENCE = 120  # real seconds, for one step

_send, _sleep, _monotonic = httpx.HTTPTransport.handle_request, time.sleep, time.monotonic
_running = threading.local()


class Stuck(BaseException):
    """The schedule cannot finish. It is not an Exception, so that the code under test does not catch it."""


class Actor(threading.Thread):
    """A thread that runs only when the network tells it to."""

    def __init__(self, network, name, work):
        super().__init__(name=name, daemon=True)
        self.network, self.work, self.turn = network, work, _held_lock()
        self.cut_off = False  # as if its process had died, until its next call
        self.spared = False  # from faults

    def run(self):
        self.turn.acquire()
        _running.actor = self
        try:
            self.work()
        except BaseException as error:
            self.network.errors.append(error)
        finally:
            _running.actor = None
            self.network.turn.release()

    def resume(self):
        self.turn.release()
        if not self.network.turn.acquire(timeout=PATIENCE):
            raise Stuck(f"{self.name} is blocked on something that the scheduler cannot see")

    def wait(self, seconds):
        self.network.later(seconds, self.resume)
        self.suspend()

    def suspend(self):
        self.network.turn.release()
        self.turn.acquire()


class Network:
    """While it is entered, it stands between this process's threads and their requests, clocks and locks."""

    def __init__(self, chance, longest_answer=ROWS, server=None):
        """With a `server` in this process, every request goes there, whatever its URL."""
        self._server = server
        self.chance, self.now, self.turn = chance, 0.0, _held_lock()
        self.trace, self.errors, self.counts = [], [], Counter()
        self.fault_rate, self.blocked, self.longest_answer = 0, {}, longest_answer
        self._events, self._order, self._start = [], count(), _monotonic()

    def __enter__(self):
        with ExitStack() as stack:
            for target, stand_in in {
                "httpx.HTTPTransport.handle_request": lambda *args: self._request(*args),
                "time.sleep": lambda seconds: actor.wait(seconds) if (actor := _actor()) else _sleep(seconds),
                "time.monotonic": lambda: self._start + self.now if _actor() else _monotonic(),
                "threading.Lock": Lock,
                "threading._allocate_lock": Lock,  # which conditions, events and futures wait on
                "threading.RLock": threading._PyRLock,
            }.items():
                stack.enter_context(mock.patch(target, stand_in))
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._undo.close()

    def run(self, work, fault_rate=0):
        """Runs each function of a dict in a thread, until all have returned and no request is on its way."""
        self.fault_rate = fault_rate
        for name, function in work.items():
            (actor := Actor(self, name, function)).start()
            self.later(0, actor.resume)
        for _ in range(MOST_STEPS):
            self._wake()
            if self.errors:
                raise self.errors[0]
            if not self._events:
                return
            self.now, _, event = heapq.heappop(self._events)
            event()
        raise Stuck(f"the calls had not finished after {MOST_STEPS:,} steps")

    def later(self, seconds, event):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def a_while(self):
        """From the length of one request to half a minute, with every order of magnitude as likely."""
        return math.exp(self.chance.uniform(math.log(0.005), math.log(30)))

    def note(self, who, what):
        self.trace.append(f"{self.now:9.3f} {who:10} {what}")

    def _wake(self):
        """Schedules the threads whose locks are free. If there is nothing else to do, waits for one."""
        deadline = _monotonic() + PATIENCE
        while True:
            for actor, (lock, until) in list(self.blocked.items()):
                if not lock.locked() or until <= self.now or (until < math.inf and not self._events):
                    del self.blocked[actor]
                    self.later(max(until - self.now, 0) if lock.locked() else 0, actor.resume)
            if self._events or not self.blocked:
                return
            if _monotonic() > deadline:
                raise Stuck(f"deadlock among {[actor.name for actor in self.blocked]}")
            _sleep(0.001)  # a thread that is not ours may hold the lock

    def _request(self, transport, request):
        if not (actor := _actor()):
            return self._send(transport, request)
        chance = self.chance
        fault = chance.choice(FAULTS) if chance.random() < self.fault_rate and not actor.spared else None
        self.counts.update(["requests", fault] if fault else ["requests"])
        actor.cut_off |= fault == "cut off"
        label = f"    {request.method} {_short(request)}"
        arrive_late = partial(self._arrive_late, actor.name, label, transport, request)

        actor.wait(self.a_while() if fault == "pause" else chance.expovariate(1 / 0.004))
        self.note(actor.name, label + (" [cut off]" if actor.cut_off else f" [{fault}]" * bool(fault)))
        if actor.cut_off:
            raise httpx.ConnectError("cut off", request=request)
        if fault in ("delay", "repeat"):
            self.later(self.a_while(), arrive_late)
        response = None if fault in ("drop", "delay") else self._deliver(transport, request)
        actor.wait(self.a_while() if fault == "pause the reply" else chance.expovariate(1 / 0.002))
        if fault in ("drop", "drop the reply", "delay"):
            raise chance.choice([httpx.ReadTimeout, httpx.ReadError])(fault, request=request)
        return response

    def _arrive_late(self, name, label, transport, request):
        self.note(name, f"{label} [arrives late]")
        self._deliver(transport, request)

    def _deliver(self, transport, request):
        return as_cloud(request, partial(self._send, transport), self.chance, self.longest_answer)

    def _send(self, transport, request):
        if not self._server:
            (response := _send(transport, request)).read()
            return httpx.Response(response.status_code, content=response.content)
        url = request.url
        status, content = self._server.answer(request.method, url.path, url.query.decode(), request.content)
        return httpx.Response(status, content=content)


class Lock:
    """A `threading.Lock`, on which an actor waits by giving up its turn."""

    def __init__(self):
        self._lock = _thread.allocate_lock()
        self.release, self.locked = self._lock.release, self._lock.locked
        self._at_fork_reinit = self._lock._at_fork_reinit

    def acquire(self, blocking=True, timeout=-1):
        if not blocking or not (actor := _actor()):
            return self._lock.acquire(blocking, timeout)
        network = actor.network
        until = math.inf if timeout < 0 else network.now + timeout
        while not self._lock.acquire(blocking=False):
            if network.now >= until:
                return False
            network.blocked[actor] = self, until
            actor.suspend()
        return True

    __enter__ = acquire

    def __exit__(self, *exception):
        self.release()


def _actor():
    return getattr(_running, "actor", None)


def _held_lock():
    (lock := _thread.allocate_lock()).acquire()
    return lock


def _short(request):
    verb = request.url.path.rpartition("/")[2]
    return f"{verb} {request.content[:110].decode(errors='replace')}"
