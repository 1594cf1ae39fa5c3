"""Real processes on one Chroma server: python -m tests.stress.workers SECONDS

First many threads use many scopes, while the server is killed and restarted. Then all write to one memory.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, count

import numpy as np

from tests.support import Server, bag_of_words
from tiered_memory import ALL_SCOPES, StorageError, TieredMemory

FEWEST_REQUESTS = 30  # for each thread, so that a slow start still leaves recalls of stored notes to audit


def open_store(url):
    return TieredMemory(url, embedder=bag_of_words, default_tier="semantic")


def open_and_close(url):
    open_store(url).close()


def chat(memory, scopes, until, name):
    """One thread's requests, as (action, scope, id, outcome, when it began, when it ended)."""
    chance, log, own = random.Random(name), [], []
    for number in count():
        if (began := time.time()) > until and number >= FEWEST_REQUESTS:
            return log
        [action] = chance.choices(["recall", "remember", "forget"], [14, 5, bool(own)])
        scope, id = (
            own.pop() if action == "forget" else (f"user{chance.randrange(scopes)}", f"{name}x{number}")
        )
        try:
            if action == "recall":
                hits = memory.recall("note", scope=scope, k=1_000, threshold=-1)
                outcome = {(hit.metadata["owner"], hit.id) for hit in hits}
            elif action == "remember":
                outcome = bool(memory.remember(f"note {id}", id=id, scope=scope, metadata={"owner": scope}))
                own.append((scope, id))
            else:
                outcome = memory.forget(id, scope=scope)
        except StorageError:
            outcome = None
        log.append((action, scope, id, outcome, began, time.time()))
        if outcome is None:
            time.sleep(0.25)


def worker(url, threads, scopes, start, until, number):
    with open_store(url) as memory, ThreadPoolExecutor(threads) as pool:
        time.sleep(max(start - time.time(), 0))
        names = [f"{number}x{thread}" for thread in range(threads)]
        return list(chain(*pool.map(partial(chat, memory, scopes, until), names)))


def audit(log, final):
    """Each recall, and the store at the end, must hold all that was acknowledged before it began."""
    stored, forgetting, forgotten = defaultdict(dict), {}, {}
    for action, scope, id, outcome, began, ended in log:
        if action == "remember" and outcome:
            stored[scope][id] = ended
        elif action == "forget":
            forgetting[id] = began
            if outcome is not None:
                forgotten[id] = ended
    faults = Counter(leaks=0, stale=0)
    for action, scope, _, seen, began, ended in log:
        if action == "recall" and seen is not None:
            due = {
                id for id, at in stored[scope].items() if at < began and forgetting.get(id, np.inf) > ended
            }
            faults["leaks"] += sum(owner != scope for owner, _ in seen)
            faults["stale"] += len(due - {id for _, id in seen})
            faults["stale"] += sum(forgotten.get(id, np.inf) < began for _, id in seen)
    kept = {(scope, id) for scope, ids in stored.items() for id in ids if id not in forgetting}
    faults["losses"] = len(kept - final) + sum(id in forgotten for _, id in final)
    return dict(faults)


@contextmanager
def served(processes):
    """A server, a pool whose processes have started, and a moment for them all to begin."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        ProcessPoolExecutor(processes, context, context.Barrier(processes).wait, (600,)) as pool,
    ):
        list(pool.map(open_and_close, [server.url] * processes))
        yield server, pool, time.time() + 1


def run(processes=4, threads=8, scopes=1_000, seconds=120, restart=True):
    with served(processes) as (server, pool, start):
        logs = pool.map(
            partial(worker, server.url, threads, scopes, start, start + seconds), range(processes)
        )
        if restart:
            time.sleep(1 + seconds / 2)
            server.kill()
            server.start()
        log = list(chain(*logs))
        with open_store(server.url) as memory:
            return log, audit(log, {(record.scope, record.id) for record in memory.records(scope=ALL_SCOPES)})


def reinforce(url, start, until, number):
    """How many times this worker's `remember` of the same fact returned, and how many times it raised."""
    outcomes = Counter()
    with open_store(url) as memory:
        time.sleep(max(start - time.time(), 0))
        while time.time() < until:
            try:
                memory.remember("User drinks tea.", scope="ana")
                outcomes["acknowledged"] += 1
            except StorageError:
                outcomes["failed"] += 1
    return outcomes


def contend(processes=12, seconds=20):
    """Every acknowledged write must count once. One that failed may count, too."""
    with served(processes) as (server, pool, start):
        work = partial(reinforce, server.url, start, start + seconds)
        totals = sum(pool.map(work, range(processes)), Counter())
        with open_store(server.url) as memory:
            [fact] = memory.records(scope="ana")
    extra = fact.reinforcements + 1 - totals["acknowledged"]
    return totals, {"lost": max(-extra, 0), "counted twice": max(extra - totals["failed"], 0)}


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("seconds", type=int, nargs="?", default=120, help="of the first part")
    args = options.parse_args()
    log, faults = run(seconds=args.seconds)
    seconds = max(request[-1] for request in log) - min(request[-2] for request in log)
    print("| Call | Done | Failed | A second | p50, ms | p99, ms |\n|---|---|---|---|---|---|")
    for kind in "recall", "remember", "forget":
        times = [
            ended - began
            for action, _, _, outcome, began, ended in log
            if action == kind and outcome is not None
        ]
        failed = sum(request[0] == kind for request in log) - len(times)
        p50, p99 = np.percentile(times, [50, 99]) * 1000
        print(
            f"| `{kind}` | {len(times):,} | {failed} | {len(times) / seconds:.0f} | {p50:.0f} | {p99:.0f} |"
        )
    print(faults)
    totals, miscounts = contend(seconds=args.seconds / 6)
    print(f"12 workers on one memory: {dict(totals) | miscounts}")
    sys.exit(any((faults | miscounts).values()))


if __name__ == "__main__":
    main()
