"""Median times beside the peers, taking turns in one process, on questions that none has seen."""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Item, notes, table
from benchmarks.peers import LangChainChroma, LangGraph, Mem0, Peer
from benchmarks.workload import OURS, PEER_HITS, CopyEmbedder, exchanges, questions, turns
from tiered_memory import TieredMemory
from tiered_memory.models import encoder
from tiered_memory.threads import Latest

EMBEDDING = "Embedding alone"
PEERS = {"langchain-chroma": LangChainChroma, "mem0": Mem0, "LangGraph store": LangGraph}
OTHER_SCOPES, OTHER_SIZE = 50, 20
MEM0_LIMIT = 1_000  # it writes one memory at a time, so a larger scope takes minutes to load
WARM_UP = 5
_STARTS = "Ash Bar Bel Brad Cal Dun Elm Fal Glen Hal Ken Lang Mar New Oak Pen Red Stan Thorn Wal Wes Whit Win"
_ENDS = "borough bridge brook bury by combe dale field ford gate ham haven hurst ley minster mouth port stead"
TOWNS = [
    f"{side}{start}{end}" for side in ("", "South ") for start in _STARTS.split() for end in _ENDS.split()
]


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
            encoder.base().recent = Latest()  # or whoever came second would get the first one's pass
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
        f"{best_peer / times[OURS]:.2f}" if best_peer else "",
    ]


def race(folder: Path, size: int, rounds: int, writes: int, names: Sequence[str]) -> Iterator[list[str]]:
    embedder = CopyEmbedder()
    memory = TieredMemory(folder / "ours", embedder=embedder)
    peers = {}
    for name in names:
        if name != "mem0" or size <= MEM0_LIMIT:
            (folder / name).mkdir()
            peers[name] = PEERS[name](str(folder / name), embedder)

    def load(scope: str, items: list[Item]) -> None:
        memory.remember(notes(items), scope=scope, tier="episodic")
        for peer in peers.values():
            for start in range(0, len(items), 2_000):  # Chroma limits a batch
                peer.load(scope, items[start : start + 2_000])

    load("main", turns(size))
    for number in range(OTHER_SCOPES):
        load(f"other{number}", turns(OTHER_SIZE, size + number * OTHER_SIZE))
    embedder.caching = False

    alone = {EMBEDDING: embedder.embed_query, OURS: partial(memory.context, scope="main")}
    searches = {name: partial(peer.search, "main", k=PEER_HITS) for name, peer in peers.items()}
    yield row(f"`context`, scope of {size:,}", medians(alone | searches, questions()[0::2][:rounds]))

    if size <= MEM0_LIMIT:
        chat, said = memory.conversation(scope="main"), cycle(exchanges())

        def add(peer: Peer, pair: tuple[str, str]) -> None:
            peer.load("main", [{"text": text, "speaker": None} for text in pair])

        records: dict[str, Callable[[Any], object]] = {
            EMBEDDING: embedder,
            OURS: lambda pair: chat.record(*pair),
            **{name: partial(add, peer) for name, peer in peers.items() if name != "LangGraph store"},
        }
        yield row("Record a turn, durably, with facts noticed", medians(records, list(islice(said, writes))))
        after_write = medians(alone, questions()[1::2][:rounds], before=lambda: chat.record(*next(said)))
        yield row("`context` straight after a write", after_write)
    memory.close()


def known_users(rounds: int) -> Iterator[list[str]]:
    """A whole turn for users with a real profile, and for one who has moved house again and again."""
    said = cycle(exchanges())
    moves = [{"text": f"I have moved to {town}.", "speaker": "user", "session": town} for town in TOWNS[:601]]
    histories = {
        "300 turns": notes(turns(600)),
        "3,000 turns": notes(turns(6_000)),
        "2 changes of address": moves[:3],
        f"{len(moves) - 1} changes of address": moves,
    }
    with TieredMemory(embedder=(embedder := CopyEmbedder())) as memory:
        for name, items in histories.items():
            memory.remember(items, scope=name, tier="episodic")
        embedder.caching, known = False, {name: len(memory.profile(scope=name)) for name in histories}

        def turn(name: str, asked: tuple[str, tuple[str, str], str]) -> None:
            question, exchange, town = asked
            move = f"I have moved to {town}.", "Noted."
            chat = memory.conversation(scope=name)
            chat.messages("What is on near my home?" if "address" in name else question)
            chat.record(*(move if "address" in name else exchange))

        inputs = list(zip(questions()[:rounds], said, TOWNS[601:], strict=False))
        times = medians({name: partial(turn, name) for name in histories}, inputs)
    for light, heavy in zip(*[iter(histories)] * 2, strict=True):
        for name in light, heavy:
            yield [name, str(known[name]), f"{times[name]:.1f} ms", f"{times[name] / times[light]:.2f}"]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "--sizes", type=int, nargs="+", default=[1_000, 10_000], help="memories in the scope"
    )
    options.add_argument("--rounds", type=int, default=100, help="questions")
    # A Chroma write slows down until the next flush, by default after 1,000 rows. So span a whole cycle.
    options.add_argument("--writes", type=int, default=500, help="turns to record")
    options.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    args = options.parse_args()

    def rows() -> Iterator[list[str]]:
        for size in args.sizes:
            with tempfile.TemporaryDirectory() as folder:
                yield from race(Path(folder), size, args.rounds, args.writes, args.peers)

    table(["", EMBEDDING, OURS, *PEERS, "Times the embedding", "Times faster than the best peer"], rows())
    table(["A user with", "Facts", "A whole turn", "Times the lighter user's"], known_users(args.rounds))


if __name__ == "__main__":
    main()
