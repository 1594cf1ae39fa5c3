"""Many workers on one Chroma server, which is killed halfway: python -m tests.stress.workers"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import chain, count

import numpy as np

from tests.support import Server, bag_of_words
from tiered_memory import ALL_SCOPES, StorageError, TieredMemory

FEWEST_REQUESTS = 30  # for each thread, so that a slow start still leaves recalls of stored notes to audit


def open_store(url):
    return TieredMemory(url, embedder=bag_of_words, default_tier="semantic")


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


def run(processes=4, threads=8, scopes=1_000, seconds=120, restart=True):
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        ProcessPoolExecutor(processes, context) as pool,
    ):
        list(pool.map(time.sleep, [1] * processes))  # start them before the clock does
        start = time.time() + 3
        logs = pool.map(
            partial(worker, server.url, threads, scopes, start, start + seconds), range(processes)
        )
        if restart:
            time.sleep(3 + seconds / 2)
            server.kill()
            server.start()
        log = list(chain(*logs))
        with open_store(server.url) as memory:
            return log, audit(log, {(record.scope, record.id) for record in memory.records(scope=ALL_SCOPES)})


if __name__ == "__main__":
    log, faults = run()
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
    sys.exit(any(faults.values()))
