"""How time and RAM grow with the size of a scope, a store and a write. Each is measured in a new process."""

import argparse
import asyncio
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import cycle
from statistics import median
from typing import Any

import chromadb

from benchmarks.common import notes, table
from benchmarks.workload import (
    CopyEmbedder,
    duration,
    exchanges,
    in_new_process,
    questions,
    releases,
    timed,
    turns,
)
from tiered_memory import InvalidInputError, Retention, Settings, TieredMemory

SMALL_SCOPE = 5
OPEN_FILES = 1024
STORE_SCOPES = 20
TICK = 0.005  # seconds between two looks at the event loop, or two recalls
REPEATS = 3


def opened(folder: str, **options: Any) -> tuple[TieredMemory, CopyEmbedder]:
    """With the models loaded, and few files allowed."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    memory = TieredMemory(folder, embedder=(embedder := CopyEmbedder()), **options)
    with TieredMemory(embedder=embedder) as other:
        other.remember(notes(turns(2)), tier="episodic")
        other.context("Load the models.")
    embedder.live.query("Load the models.")
    return memory, embedder


def peak_megabytes() -> str:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB"


def fill(folder: str, size: int, scopes: int) -> tuple[float, str]:
    """The seconds that it takes, and the peak RAM. The embedder's time is left out."""
    items = [item | {"scope": n * scopes // size} for n, item in enumerate(notes(turns(size)))]
    memory, _ = opened(folder)
    with memory:
        return timed(memory.remember, items, tier="episodic"), peak_megabytes()


def ask(folder: str, scopes: list[int]) -> tuple[list[float], str]:
    memory, embedder = opened(folder)
    with memory:
        embedder.caching = False
        asked = zip(scopes, cycle(questions()))
        return [timed(memory.context, text, scope=scope) for scope, text in asked], peak_megabytes()


def hand_over(folder: str) -> float:
    """The seconds in which Chroma gives every row of the store, with its text, fields and vector."""
    client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
    started, page = time.perf_counter(), client.get_max_batch_size()
    for collection in client.list_collections():
        for offset in range(0, collection.count(), page):
            collection.get(limit=page, offset=offset, include=["documents", "metadatas", "embeddings"])
    return time.perf_counter() - started


def one_scope(sizes: list[int]) -> None:
    def row(size: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            seconds, _ = in_new_process(fill, folder, size, 1)
            asked, handed = [], []
            for _ in range(REPEATS):  # in turns, since one cold start says little
                asked.append(in_new_process(ask, folder, [0] * 100))
                handed.append(in_new_process(hand_over, folder))
        (_, *later), peak = asked[0]
        first, rows = median(times[0] for times, _ in asked), median(handed)
        times = map(duration, (seconds, first, rows))
        return [f"{size:,}", *times, f"{first / rows:.2f}", duration(median(later)), peak]

    header = [
        "Memories in the scope",
        "Import",
        "First `context` after a restart",
        "Chroma hands over its rows",
    ]
    table([*header, "Ratio", "Later ones", "Peak RAM in recall"], map(row, sizes))


def many_scopes(counts: list[int]) -> None:
    def row(count: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            seconds, written = in_new_process(fill, folder, count * SMALL_SCOPE, count)
            firsts, peak = in_new_process(ask, folder, list(range(count)))
        return [f"{count:,}", duration(seconds), written, duration(median(firsts)), peak]

    header = [f"Scopes of {SMALL_SCOPE}", "Import, in one call", "Its peak RAM", "First `context` in each"]
    table([*header, "Peak RAM after all"], map(row, counts))


def whole_store_times(folder: str) -> dict[str, float]:
    """Each is the first call of a new object, so that nothing is cached."""

    def refuse(memory: TieredMemory) -> None:
        with suppress(InvalidInputError):
            memory.clear()

    def first(call: Callable[[TieredMemory], object], **options: Any) -> float:
        with TieredMemory(folder, embedder=embedder, **options) as memory:
            return timed(call, memory)

    embedder = CopyEmbedder()
    rule = Settings(retention={"episodic": Retention(max_age=timedelta(days=36_500), max_count=10**6)})
    calls: dict[str, Callable[[], float]] = {
        "`scopes()`": lambda: first(TieredMemory.scopes),
        "`stats()`": lambda: first(TieredMemory.stats),
        "Refusing a bare `clear()`": lambda: first(refuse),
        "Closing": lambda: first(TieredMemory.close),
        "Closing, with a retention rule": lambda: first(TieredMemory.close, settings=rule),
    }
    return {name: median(call() for _ in range(REPEATS)) for name, call in calls.items()}


def whole_store(large: int) -> None:
    times = {}
    for size in large // 10, large:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(fill, folder, size, STORE_SCOPES)
            times[size] = in_new_process(whole_store_times, folder)
    few, many = times.values()
    table(
        [f"In a store of {STORE_SCOPES} scopes", *(f"{size:,} memories" for size in times), "Ratio"],
        ([name, duration(few[name]), duration(many[name]), f"{many[name] / few[name]:.1f}"] for name in few),
    )


def stall_times(folder: str, size: int) -> dict[str, float]:
    memory, _ = opened(folder)
    memory.remember(notes(turns(100)), scope="bystander", tier="episodic")
    items, asked = notes(turns(size)), questions()[:10]
    for text in asked:
        memory.context(text, scope="bystander")

    def longest(pause: Callable[[], object], work: "asyncio.Future[Any]") -> float:
        worst = 0.0
        while not work.done():
            worst = max(worst, timed(pause))
        return worst

    def recall() -> None:
        memory.context(next(texts), scope="bystander")
        time.sleep(TICK)

    async def watch(name: str, call: Awaitable[object]) -> dict[str, float]:
        work, loop = asyncio.ensure_future(call), 0.0
        with ThreadPoolExecutor(1) as thread:
            recalls = thread.submit(longest, recall, work)
            while not work.done():
                started = time.perf_counter()
                await asyncio.sleep(TICK)
                loop = max(loop, time.perf_counter() - started)
        await work
        return {
            f"The event loop, {name}": loop - TICK,
            f"Another user's recall, {name}": recalls.result() - TICK,
        }

    texts = cycle(asked)
    with memory:
        writing = asyncio.run(watch("during a write", memory.aremember(items, scope="bulk", tier="episodic")))
        return writing | asyncio.run(watch("during `clear`", memory.aclear(scope="bulk")))


def stalls(size: int) -> None:
    times = {}
    with releases() as sources:
        for name, source in sources.items():
            with tempfile.TemporaryDirectory() as folder:
                times[name] = in_new_process(stall_times, folder, size, source=source)
    ours, *last = times.values()
    table(
        [f"Longest stall, with {size:,} memories in one call", *times, *["Ratio"] * len(last)],
        (
            [
                what,
                *(duration(own[what]) for own in times.values()),
                *(f"{ours[what] / t[what]:.2f}" for t in last),
            ]
            for what in ours
        ),
    )


def version_times(folder: str, counts: list[int]) -> list[float]:
    def write(scope: str, count: int) -> float:
        items = [{"id": "status", "text": f"The build is green. #{number}"} for number in range(count)]
        return timed(memory.remember, items, scope=scope, tier="semantic")

    memory, _ = opened(folder)
    with memory:
        return [median(write(f"{count} {n}", count) for n in range(REPEATS)) for count in counts]


def versions(most: int) -> None:
    counts = [most // 4, most]
    with tempfile.TemporaryDirectory() as folder:
        few, many = in_new_process(version_times, folder, counts)
    header = ["", *(f"{count:,} versions" for count in counts), "Ratio, where 4 is in proportion"]
    table(header, [["One id, in one call", duration(few), duration(many), f"{many / few:.1f}"]])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--sizes", type=int, nargs="*", default=[1_000, 10_000], help="memories in a scope")
    options.add_argument("--scopes", type=int, nargs="*", default=[1_000], help="numbers of small scopes")
    options.add_argument("--store", type=int, default=20_000, help="memories in the larger store, or 0")
    options.add_argument("--bulk", type=int, default=5_000, help="memories in the write that stalls, or 0")
    options.add_argument("--versions", type=int, default=2_000, help="of one id in a call, or 0")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:  # leaves the vectors in the cache on disk
        in_new_process(fill, folder, 4 * len(exchanges()), 1)
    parts: dict[Callable[[Any], None], Any] = {
        one_scope: args.sizes,
        many_scopes: args.scopes,
        whole_store: args.store,
        stalls: args.bulk,
        versions: args.versions,
    }
    for part, size in parts.items():
        if size:
            part(size)


if __name__ == "__main__":
    main()
