"""Median times beside the peers, taking turns in one process, on questions that none has seen."""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import CachedEmbedder, Item, Shared, notes, parser, table
from tiered_memory import TieredMemory

OURS, EMBEDDING = "llm-tiered-memory", "Embedding alone"
PEERS = {"langchain-chroma": "LangChainChroma", "mem0": "Mem0", "LangGraph store": "LangGraph"}
OTHER_SCOPES, OTHER_SIZE = 100, 20
PEER_HITS = 12  # about as many as fit in our default budget of 500 tokens
MEM0_LIMIT = 1_000  # it writes one memory at a time, so a larger scope takes minutes to load
WARM_UP = 5
WRITES = 500  # turns: a Chroma write slows down until the next flush, by default after 1,000 rows


def medians(
    calls: dict[str, Callable[[Any], object]],
    inputs: Sequence[Any],
    before: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Milliseconds. The calls take turns in random order, so load and warm caches fall on all alike."""
    times, order = defaultdict(list), random.Random(0)
    for value in inputs:
        before()
        for name, call in order.sample(list(calls.items()), len(calls)):
            started = time.perf_counter()
            call(value)
            times[name].append(time.perf_counter() - started)
    return {name: median(seconds[WARM_UP:]) * 1000 for name, seconds in times.items()}


def row(label: str, times: dict[str, float]) -> list[str]:
    best_peer = min((times[name] for name in PEERS if name in times), default=None)
    return [
        label,
        *(f"{times[name]:.1f} ms" if name in times else "" for name in (EMBEDDING, OURS, *PEERS)),
        f"{times[OURS] / times[EMBEDDING]:.2f}",
        f"{best_peer / times[OURS]:.1f}" if best_peer else "",
    ]


def race(shared: Shared, folder: Path, size: int, rounds: int, names: Sequence[str]) -> Iterator[list[str]]:
    embedder = CachedEmbedder()
    turns = shared.turns(size + OTHER_SCOPES * OTHER_SIZE + 2 * (WRITES + rounds))
    memory = TieredMemory(folder / "ours", embedder=embedder)
    peers = {}
    for name in names:
        if name != "mem0" or size <= MEM0_LIMIT:
            (folder / name).mkdir()
            peers[name] = getattr(shared.tool("peers"), PEERS[name])(str(folder / name), embedder)

    def load(scope: str, count: int) -> None:
        items = [turns.pop(0) for _ in range(count)]
        memory.remember(notes(items), scope=scope, tier="episodic")
        for peer in peers.values():
            for start in range(0, count, 2_000):  # Chroma limits a batch
                peer.load(scope, items[start : start + 2_000])

    load("main", size)
    for number in range(OTHER_SCOPES):
        load(f"other{number}", OTHER_SIZE)
    embedder.caching = False

    questions = shared.questions()
    alone = {EMBEDDING: embedder.embed_query, OURS: partial(memory.context, scope="main")}
    searches = {name: partial(peer.search, "main", k=PEER_HITS) for name, peer in peers.items()}
    yield row(f"`context`, scope of {size:,}", medians(alone | searches, questions[0::2][:rounds]))

    if size <= MEM0_LIMIT:
        chat = memory.conversation(scope="main")
        pairs = [[turns.pop(), turns.pop()] for _ in range(WRITES + rounds)]

        def record(pair: list[Item]) -> None:
            chat.record(pair[0]["text"], pair[1]["text"])

        writes: dict[str, Callable[[Any], object]] = {
            EMBEDDING: lambda pair: embedder([turn["text"] for turn in pair]),
            OURS: record,
            **{name: partial(peer.load, "main") for name, peer in peers.items() if name != "LangGraph store"},
        }
        yield row("Record a turn, durably", medians(writes, pairs[:WRITES]))
        after_write = medians(alone, questions[1::2][:rounds], before=lambda: record(pairs.pop()))
        yield row("`context` straight after a write", after_write)
    memory.close()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000])
    options.add_argument("--rounds", type=int, default=150)
    options.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    args = options.parse_args()

    def rows() -> Iterator[list[str]]:
        for size in args.sizes:
            with tempfile.TemporaryDirectory() as folder:
                yield from race(args.shared, Path(folder), size, args.rounds, args.peers)

    table(["", EMBEDDING, OURS, *PEERS, "Times the embedding", "Times faster than the best peer"], rows())


if __name__ == "__main__":
    main()
