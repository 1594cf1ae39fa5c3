"""Kills a busy process at random moments, and checks its folder each time: python -m tests.stress.kills"""

import argparse
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np
from tqdm import tqdm

from tests.support import bag_of_words
from tiered_memory import ALL_SCOPES, Settings, TieredMemory
from tiered_memory.store.folder import Folder

KILLS_A_FOLDER = 8
SCOPES = ["ana", "ben", "cy"]
FAULTS = "lost", "resurrected", "torn", "doubled", "miscounted", "wrong_text", "wrong_vector", "not_recalled"


def open_store(folder):
    # Few collections, so that each flushes its index often: that is when a kill does damage.
    return TieredMemory(folder, embedder=bag_of_words, default_tier="semantic", settings=Settings(shards=2))


def text_of(id):
    return f"memory {id} " + "It goes on and on. " * 120 * id.endswith("x7")


def work(folder, life, pipe):
    """Says what it is about to do, each request that it makes, and then what was acknowledged."""
    chance, numbers = random.Random(life), count()
    use = Folder.use
    Folder.use = lambda *args, **options: pipe.send(("request", [])) or use(*args, **options)
    pipe.send(("doing", "opening"))
    memory = open_store(folder)
    while True:
        scope = chance.choice(SCOPES)
        [action] = chance.choices(["writing", "consolidating", "forgetting", "compacting"], [12, 4, 3, 1])
        ids = [f"{life}x{next(numbers)}" for _ in range(*chance.choices([1, 2, 150, 700], [6, 6, 4, 1]))]
        items = [{"id": id, "text": text_of(id)} for id in ids]
        pipe.send(("doing", action))
        if action == "compacting":
            memory.compact()
        elif action == "consolidating":
            memory.remember(items[:50], scope=scope, tier="working", importance=0.6)
            memory.remember(items[50:], scope=scope, tier="short_term", importance=0.9)
            pipe.send(("stored", [(scope, id) for id in ids[50:]]))
            memory.consolidate()
            pipe.send(("stored", [(scope, id) for id in ids]))
        else:
            pipe.send(("begun", [tuple((scope, id) for id in ids)]))
            memory.remember(items, scope=scope)
            if action == "forgetting":
                memory.forget(ids, scope=scope)
            pipe.send(("stored" if action == "writing" else "forgotten", [(scope, id) for id in ids]))


def inspect(folder, stored, forgotten, begun):
    logging.getLogger("tiered_memory").addHandler(repairs := Repairs())
    with open_store(folder) as memory:
        records = list(memory.records(scope=ALL_SCOPES, embedding=True))
        found = {(record.scope, record.id) for record in records}
        short = [record for record in records if len(record.text) < 100]
        expected = bag_of_words([record.text for record in short])
        asked = random.Random(0).sample(sorted(stored & found), min(len(stored & found), 20))
        return Counter(
            checked=len(stored),
            lost=len(stored - found),
            resurrected=len(forgotten & found),
            torn=sum(0 < len(found.intersection(write)) < len(write) for write in begun),
            miscounted=sum(sum(tiers.values()) for tiers in memory.stats().values()) != len(records),
            doubled=sum(len(memory.history(id, scope=scope)) != 1 for scope, id in found),
            wrong_text=sum(record.text != text_of(record.id) for record in records),
            wrong_vector=sum(
                not np.allclose(record.embedding, vector / np.linalg.norm(vector), atol=1e-5)
                for record, vector in zip(short, expected, strict=True)
            ),
            not_recalled=sum(
                id not in [hit.id for hit in memory.recall(text_of(id), scope=s, k=20)] for s, id in asked
            ),
            repairs=repairs.count,
        )


class Repairs(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += record.getMessage().startswith("Repairing")


def kill_repeatedly(lives, most_requests):
    """One folder, and a process on it for each number in `lives`."""
    processes, chance, totals = multiprocessing.get_context("forkserver"), random.Random(lives[0]), Counter()
    processes.set_forkserver_preload(["tiered_memory.memory", "tests.support"])
    told = {"stored": set(), "forgotten": set(), "begun": set()}
    with tempfile.TemporaryDirectory() as folder:
        for life in lives:
            ours, theirs = processes.Pipe()
            (worker := processes.Process(target=work, args=(folder, life, theirs))).start()
            theirs.close()
            # The first dies while it opens the folder. The others do once they have stored something.
            is_counting = life == lives[0]
            requests = chance.randint(1, 6 if is_counting else most_requests)
            with suppress(EOFError, OSError):
                while True:
                    kind, news = ours.recv()
                    if kind == "doing":
                        doing = news
                    elif kind != "request":
                        told[kind].update(news)
                        is_counting |= kind == "stored"
                    elif is_counting and not (requests := requests - 1):
                        time.sleep(chance.uniform(0, 0.03))  # into the request, or just past it
                        worker.kill()
            worker.join()
            assert requests <= 0, "the worker failed before it was killed"
            totals.update(["kills", f"killed while {doing}"])
            with ProcessPoolExecutor(1, processes) as pool:  # so that a crash in Chroma is reported
                totals.update(pool.submit(inspect, folder, *told.values()).result())
    return totals


def run(kills, seed=0, most_requests=120, jobs=1, progress=False):
    lives, totals = range(seed * kills, (seed + 1) * kills), Counter()
    folders = [lives[start : start + KILLS_A_FOLDER] for start in range(0, kills, KILLS_A_FOLDER)]
    with ThreadPoolExecutor(jobs) as pool, tqdm(total=kills, unit="kill", disable=not progress) as bar:
        for counts in pool.map(partial(kill_repeatedly, most_requests=most_requests), folders):
            totals.update(counts)
            bar.update(counts["kills"])
    return totals


def faults(totals):
    return sum(totals[kind] for kind in FAULTS)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("count", type=int, nargs="?", default=1_000, help="kills")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--jobs", type=int, default=os.cpu_count(), help="folders at a time")
    args = options.parse_args()
    totals = run(args.count, args.seed, jobs=args.jobs, progress=True)
    for name, number in sorted(totals.items()):
        print(f"{name}: {number:,}")
    sys.exit(bool(faults(totals)))


if __name__ == "__main__":
    main()
