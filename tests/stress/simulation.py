"""Workers on a real Chroma engine, under seeded schedules of faults: python -m tests.stress.simulation COUNT

Each schedule's history is checked against a model. To replay one, and see every request: --first SEED 1
"""

import argparse
import logging
import multiprocessing
import os
import random
import sys
import threading
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from unittest import mock
from uuid import uuid4

import numpy as np
from tqdm import tqdm

from tests.stress import model
from tests.stress.cloud import OverQuota
from tests.stress.network import Network, Stuck
from tests.support import ReadsNothing, bag_of_words
from tiered_memory import EmbedderMismatchError, Settings, StorageError, TieredMemory
from tiered_memory.store.connection import InRam
from tiered_memory.store.server import Server

START = datetime(2025, 6, 2, 9, tzinfo=UTC)
IDS = ["a", "b", "c"]
URL = "http://127.0.0.1:9"  # no request leaves the process
BATCH = 50  # schedules
ACTIONS = {  # and how often each is chosen
    "remember": 5,
    "remember several": 2,
    "reinforce": 3,
    "update the text": 3,
    "update the importance": 2,
    "record": 3,
    "forget": 4,
    "clear": 1,
    "clear the chat": 0.5,
    "clear every scope": 0.3,
    "consolidate": 2,
    "records": 4,
    "versions": 1,
    "recall": 3,
    "history": 1,
    "stats": 1,
}
# The share of the schedules that hold each costly event.
REEMBEDDING, COMPACTION, LARGE_WRITE, LONG_RUN = 0.06, 0.1, 0.02, 0.05
LONG_TEXT = 0.01  # the share of the texts that are more than one document can hold
LARGE = 320  # memories: more than one request can carry
LONG = 18  # writes in a row, which a stalled worker or a late request may fall behind
SHORT_LOGS = [0.2, 1, 2, 32]  # commits: few, so that checkpoints are made and numbers are free again
ANSWERS = [12, 300]  # the most rows in one: few, so that small scopes need several too


def first_embedder(texts):
    return bag_of_words(texts, 16)


def second_embedder(texts):
    """Of the same size, so that Chroma would take one's vectors for the other's."""
    return -first_embedder(texts)[:, ::-1]


class Schedule:
    """A few workers, each with its own connection and cache, make a few calls each on one or two scopes."""

    def __init__(self, seed):
        self.engine, self.chance, self.numbers = InRam(), random.Random(seed), count()
        self.network = Network(self.chance, self.chance.choice(ANSWERS), Server(self.engine, ""))
        self.calls, self.spared = [], []
        self.scopes = self.chance.choice([["ana"], ["ana"], ["ana", "ben"]])
        self.reembeds = self.chance.random() < REEMBEDDING
        self.compacts = self.chance.random() < COMPACTION
        random.seed(seed)  # for the jitter in the product's own waits

    def run(self):
        """What went wrong, or None."""
        try:
            with (
                closing(self.engine),
                self.network,
                mock.patch("secrets.token_hex", lambda size: self.chance.randbytes(size).hex()),
                mock.patch("tiered_memory.store.backend.SHORT_LOG", self.chance.choice(SHORT_LOGS)),
                mock.patch("tiered_memory.store.connection._SHORT_ANSWER", min(ANSWERS)),
                mock.patch("tiered_memory.engine.engine._WORKERS_WAIT", self.chance.choice([0, 3])),
                mock.patch("tiered_memory.store.remote.Remote.can_scrub", True),
                ExitStack() as self.opened,
            ):
                self.play()
                self.network.run({"closing": self.opened.close})  # on virtual time too
            for scope in self.scopes:
                if call := model.unexplained([call for call in self.calls if call.scope == scope]):
                    return f"No order of the calls explains {call.who}'s result on line {call.ended}."
        except (Exception, Stuck, OverQuota):
            return traceback.format_exc()
        return None

    def play(self):
        chance, network = self.chance, self.network
        workers = {f"worker{number}": self.open() for number in range(chance.choice([2, 3, 3, 4]))}
        threads = dict(workers)
        if chance.random() < 0.4:
            threads["worker0b"] = workers["worker0"]
        scripts = {name: [self.action() for _ in range(chance.randint(2, 4))] for name in threads}
        self.add_costly_events(list(scripts.values()))

        if chance.random() < 0.8:
            opening = ("remember", "semantic", {id: self.text() for id in IDS[:2]})
            self.calmly("worker0", workers["worker0"], [(self.scopes[0], opening)])
        network.run(
            {name: partial(self.act, name, threads[name], script) for name, script in scripts.items()},
            fault_rate=chance.choice([0.03, 0.1, 0.2]),
        )

        # The network has healed. The store must take a write, and all must agree with a new reader.
        embedder = second_embedder if self.reembeds else first_embedder
        if self.reembeds:
            if not any(call.action[0] == "reembed" and call.ended < np.inf for call in self.calls):
                self.calmly("worker0", workers["worker0"], [(self.scopes[0], ("reembed", embedder))])
            workers = {"newcomer": self.open(embedder)}
        name = chance.choice(list(workers))
        self.calmly(name, workers[name], [(self.scopes[0], ("remember", "semantic", {"z": self.text()}))])
        for name, memory in workers.items():
            self.calmly(name, memory, [(scope, ("records",)) for scope in self.scopes])
        reads = [("records",), ("stats",), ("history",), *(("versions", id) for id in IDS)]
        self.calmly("cold", cold := self.open(embedder), [(s, read) for s in self.scopes for read in reads])
        for scope in self.scopes:
            check_vectors(cold.records(scope=scope, embedding=True), embedder)

    def open(self, embedder=first_embedder):
        """Objects with the same headers would share one connection and cache, as threads do."""
        skew = self.chance.choice([0, 0, 0, -30, 30])
        memory = TieredMemory(
            URL,
            headers={"x-worker": uuid4().hex},
            verify=False,  # there is no TLS here, and loading the certificates is slow
            embedder=embedder,
            reader=ReadsNothing(),
            token_counter=len,
            clock=lambda: START + timedelta(seconds=self.network.now + skew),
            # With so low a bar, consolidating has short-term memories to promote.
            settings=Settings(shards=1, consolidation_interval=None, semantic_recalls=1),
        )
        return self.opened.enter_context(memory)

    def text(self):
        is_long = self.chance.random() < LONG_TEXT
        return f"note {next(self.numbers)}" + " 茶" * 4_500 * is_long

    def action(self):
        chance = self.chance
        id, tier = chance.choice(IDS), chance.choice(["semantic", "semantic", "short_term"])
        [name] = chance.choices(list(ACTIONS), list(ACTIONS.values()))
        match name:
            case "remember":
                action = "remember", tier, {id: self.text()}
            case "remember several":
                action = "remember", tier, {id: self.text() for id in chance.sample(IDS, 2)}
            case "reinforce":
                action = "remember", tier, {"fact": "note said again"}
            case "update the text":
                action = "update", id, {"text": self.text()}
            case "update the importance":
                action = "update", id, {"importance": chance.randrange(100) / 100}
            case "record":
                action = "record", f"message {next(self.numbers)}", f"answer {next(self.numbers)}"
            case "forget":
                action = "forget", chance.sample([*IDS, "fact"], chance.choice([1, 1, 2]))
            case "versions":
                action = "versions", id
            case _:
                action = (name,)
        return chance.choice(self.scopes), action

    def add_costly_events(self, scripts):
        chance, events = self.chance, []
        if self.reembeds:
            events.append([("reembed", second_embedder)])
        if self.compacts:
            events.append([("compact",)])
        if chance.random() < LARGE_WRITE:
            ids = ["a", *(f"bulk{number}" for number in range(LARGE)), "b"]
            events.append([("remember", "semantic", {id: f"note {next(self.numbers)}" for id in ids})])
            events.append([chance.choice([("clear",), ("forget", ids), ("records",)])])
        if chance.random() < LONG_RUN:
            writes = [("remember", "semantic", {chance.choice(IDS): self.text()}) for _ in range(LONG)]
            self.spared += writes  # each call that fails multiplies the orders that the check must try
            events.append(writes)
        for actions in events:
            script = chance.choice(scripts)
            place = chance.randint(0, len(script))
            script[place:place] = [(self.scopes[0], action) for action in actions]

    def act(self, name, memory, script):
        actor = threading.current_thread()
        for scope, action in script:
            actor.cut_off, actor.spared = False, action in self.spared
            actor.wait(self.network.a_while() if self.chance.random() < 0.15 else 0)
            with suppress(StorageError, *[EmbedderMismatchError] * self.reembeds):
                self.call(name, memory, scope, action)

    def calmly(self, name, memory, script):
        """With no faults and no rivals, so that every call must succeed."""
        self.network.run({name: lambda: [self.call(name, memory, *step) for step in script]})

    def call(self, name, memory, scope, action):
        network = self.network
        network.counts["calls"] += 1
        network.note(name, f"{scope}: {clipped(action)}")
        scopes = self.scopes if action == ("clear every scope",) else [scope]
        self.calls += (calls := [model.Call(name, own, action, len(network.trace)) for own in scopes])
        try:
            result = model.perform(memory, scope, action)
        except Exception as error:
            network.counts["calls that raised"] += 1
            network.note(name, f"{scope}: {action[0]} raised {error!r}")
            raise
        network.note(name, f"{scope}: {action[0]} -> {clipped(result)}")
        for call in calls:
            call.ended, call.result = len(network.trace), result

    def history(self):
        return "\n".join(f"{number:4} {line}" for number, line in enumerate(self.network.trace, 1))


def clipped(value):
    text = repr(value)
    return text if len(text) < 400 else f"{text[:250]} ... {text[-100:]} ({len(text):,} characters)"


def check_vectors(records, embedder):
    for record in records:
        if record.speaker is None and len(record.text) < 100:  # a name is embedded too, a long text in parts
            [vector] = embedder([record.text])
            cosine = np.dot(record.embedding, vector) / np.linalg.norm(vector)
            assert cosine > 0.999, f"{record.text!r} has the vector of another text or embedder"


def run(seeds):
    """The totals, and a report on each schedule that went wrong, by its seed."""
    totals, reports = Counter(), {}
    for seed in seeds:
        schedule = Schedule(seed)
        if fault := schedule.run():
            reports[seed] = f"{schedule.history()}\nSeed {seed}: {fault}"
        totals.update(schedule.network.counts, schedules=1)
    return totals, reports


def run_quietly(seeds):
    logging.getLogger("tiered_memory").setLevel(logging.ERROR)
    return run(seeds)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("count", type=int, nargs="?", default=10_000, help="schedules")
    options.add_argument("--first", type=int, default=0, help="the first seed")
    options.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    args = options.parse_args()
    seeds = range(args.first, args.first + args.count)
    batches = [seeds[start : start + BATCH] for start in range(0, args.count, BATCH)]
    totals, failed = Counter(), []
    with (
        ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool,
        tqdm(total=args.count, unit="schedule") as bar,
    ):
        for counts, reports in pool.map(run_quietly, batches):
            totals += counts
            failed += reports
            for report in reports.values():
                bar.write(report)
            bar.update(counts["schedules"])
    for name, number in totals.most_common():
        print(f"{name}: {number:,}")
    print(f"schedules that went wrong: {len(failed):,}", *[failed] * bool(failed))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
