"""How import, restart, recall and RAM grow with the size of a scope, and with the number of scopes."""

import multiprocessing
import resource
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from statistics import median
from typing import Any

import numpy as np

from benchmarks.common import CachedEmbedder, Item, notes, parser, table
from tiered_memory import TieredMemory
from tiered_memory.entry import Vectors

DISTINCT = 2_900  # turns; a larger store holds numbered copies of them
SMALL_SCOPE = 5
OPEN_FILES = 1024
_COPY = " #"


class CopyEmbedder(CachedEmbedder):
    """Gives a copy its original's vector plus noise, so that import times leave the model out."""

    def embed_documents(self, texts: list[str]) -> Vectors:
        return np.array([self._vector(text) for text in texts])

    def embed_query(self, text: str) -> Vectors:
        return self.live.query(text)

    def _vector(self, text: str) -> Vectors:
        original, copy, _ = text.rpartition(_COPY)
        vector: Vectors = self([original if copy else text])[0]
        noise = np.random.default_rng(zlib.crc32(text.encode())).standard_normal(len(vector), np.float32)
        return vector + noise * np.float32(0.02 * bool(copy))


def copies(turns: list[Item], count: int) -> Iterator[Item]:
    for number, turn in enumerate(islice(cycle(turns), count)):
        copy = number // len(turns)
        yield turn | {"text": f"{turn['text']}{_COPY}{copy}", "session": f"{turn['session']}/{copy}"}


def timed(call: Callable[..., object], *args: Any, **keywords: Any) -> float:
    started = time.perf_counter()
    call(*args, **keywords)
    return time.perf_counter() - started


def peak_megabytes() -> str:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB"


def in_new_process(work: Callable[..., list[str]], *args: Any) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def opened(folder: str) -> TieredMemory:
    """With the models loaded, and few files allowed."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    memory = TieredMemory(folder, embedder=CopyEmbedder())
    memory.context("Load the models.", scope="nobody")
    return memory


def import_one_scope(folder: str, turns: list[Item], size: int) -> list[str]:
    with opened(folder) as memory:
        seconds = timed(
            memory.remember, list(copies(turns, size)), scope="main", tier="episodic", progress=True
        )
    return [f"{seconds:.1f} s ({size / seconds:,.0f} a second)"]


def recall_one_scope(folder: str, questions: list[str]) -> list[str]:
    with opened(folder) as memory:
        first, *later = (timed(memory.context, question, scope="main") for question in questions)
        return [f"{first:.2f} s", f"{median(later) * 1000:.1f} ms", peak_megabytes()]


def write_scopes(folder: str, turns: list[Item], count: int) -> list[str]:
    items = (item | {"scope": n // SMALL_SCOPE} for n, item in enumerate(copies(turns, count * SMALL_SCOPE)))
    with opened(folder) as memory:
        return [
            f"{timed(memory.remember, list(items), tier='episodic', progress=True):.1f} s",
            peak_megabytes(),
        ]


def recall_scopes(folder: str, questions: list[str], count: int) -> list[str]:
    with opened(folder) as memory:
        seconds = [timed(memory.context, q, scope=n) for n, q in enumerate(islice(cycle(questions), count))]
        return [f"{median(seconds) * 1000:.1f} ms", peak_megabytes()]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sizes", type=int, nargs="*", default=[1_000, 10_000, 100_000])
    options.add_argument("--scopes", type=int, nargs="*", default=[1_000, 10_000])
    args = options.parse_args()
    turns, questions = notes(args.shared.turns(DISTINCT)), args.shared.questions()[:100]
    CachedEmbedder()([f"{turn['speaker']}: {turn['text']}" for turn in turns])

    def by_size(size: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            imported = in_new_process(import_one_scope, folder, turns, size)
            return [f"{size:,}", *imported, *in_new_process(recall_one_scope, folder, questions)]

    def by_count(count: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            written = in_new_process(write_scopes, folder, turns, count)
            return [f"{count:,}", *written, *in_new_process(recall_scopes, folder, questions, count)]

    header = ["Memories in the scope", "Import", "First `context` after a restart", "Later ones", "Peak RAM"]
    table(header, map(by_size, args.sizes))
    header = [
        f"Scopes of {SMALL_SCOPE}",
        "Import",
        "Peak RAM",
        "First `context` in each",
        "Peak RAM after all",
    ]
    table(header, map(by_count, args.scopes))


if __name__ == "__main__":
    main()
