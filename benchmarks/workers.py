"""Several processes on one Chroma server, beside the last release and langchain-chroma."""

import argparse
import random
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count
from multiprocessing.pool import Pool
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import chromadb
import httpx

from benchmarks.common import notes, table
from benchmarks.workload import LAST, OURS, PEER_HITS, CopyEmbedder, exchanges, processes, releases, turns
from tests.support import Server
from tiered_memory import StorageError, TieredMemory

PEER = "langchain-chroma"
USERS, HISTORY = 32, 40  # and the memories that each starts with
WORKERS, WRITERS = 4, 12
ROUNDS = 3  # the systems take turns, so that a busy moment does not fall on one alone
DISTINCT = 150  # exchanges
COUNTED = 96  # turns whose requests are counted


class Ours:
    """Either release, through the calls that both have."""

    def __init__(self, url: str, database: str, embedder: CopyEmbedder) -> None:
        self.memory = TieredMemory(url, database=database, embedder=embedder)

    def load(self, user: str, items: list[dict[str, Any]]) -> None:
        self.memory.remember(notes(items), scope=user, tier="episodic")

    def recall(self, user: str, message: str) -> None:
        chat = self.memory.conversation(scope=user, session="today")
        chat.context(message)
        chat.history()

    def record(self, user: str, message: str, answer: str) -> None:
        self.memory.conversation(scope=user, session="today").record(message, answer)


class LangChainChroma:
    """It has no history to read, so its turn is one search and one write."""

    def __init__(self, url: str, database: str, embedder: CopyEmbedder) -> None:
        from langchain_chroma import Chroma

        settings = chromadb.Settings(anonymized_telemetry=False)
        client = chromadb.HttpClient(url, database=database, settings=settings)
        self.store = Chroma("peer", embedder, client=client)

    def load(self, user: str, items: list[dict[str, Any]]) -> None:
        self.store.add_texts([item["text"] for item in items], [{"scope": user} for _ in items])

    def recall(self, user: str, message: str) -> None:
        self.store.similarity_search(message, k=PEER_HITS, filter={"scope": user})

    def record(self, user: str, message: str, answer: str) -> None:
        self.load(user, [{"text": message}, {"text": answer}])


# The functions from here to `Team` run in the workers.

embedder = cache(CopyEmbedder)


@cache
def system(url: str, name: str) -> Any:
    return (LangChainChroma if name == PEER else Ours)(url, database(name), embedder())


def database(name: str) -> str:
    return re.sub(r"\W", "-", name)


def turn(own: Any, user: int, chance: random.Random) -> None:
    message, answer = chance.choice(exchanges()[:DISTINCT])
    own.recall(f"user{user}", message)
    own.record(f"user{user}", message, answer)


def prepare(url: str, name: str) -> None:
    """Gives the users their past, and leaves every vector that a turn needs in the cache on disk."""
    own = system(url, name)
    for user in range(USERS):
        own.load(f"user{user}", turns(HISTORY, user * HISTORY))
    said = [text for pair in exchanges()[:DISTINCT] for text in pair]
    own.load(
        "other", [{"text": text, "speaker": ("user", "assistant")[n % 2]} for n, text in enumerate(said)]
    )
    for message in said[::2]:
        embedder().embed_query(message)


def warm_up(url: str, name: str) -> None:
    embedder().caching = False
    for user in range(USERS):
        system(url, name).recall(f"user{user}", "What should I cook tonight?")
    turn(system(url, name), 0, random.Random())


def requests(url: str, name: str, users: list[int]) -> list[tuple[int, list[str]]]:
    """A turn for each user, and the path of each request that it took."""
    embedder().caching, chance, log = True, random.Random(0), []
    for user in users:
        with patch("httpx.Client.send", autospec=True, side_effect=httpx.Client.send) as send:
            turn(system(url, name), user, chance)
        log.append((user, [call.args[1].url.path for call in send.call_args_list]))
    return log


def serve(url: str, name: str, start: float, seconds: float, live: bool) -> tuple[int, float]:
    """Any worker may get any user's next turn, as behind a load balancer."""
    embedder().caching, chance = not live, random.Random()
    return repeat(lambda: turn(system(url, name), chance.randrange(USERS), chance), start, seconds)


def write(url: str, name: str, start: float, seconds: float, scope: str) -> tuple[int, float]:
    embedder().caching, numbers = True, count(random.randrange(10**12))

    def remember() -> None:
        system(url, name).memory.remember(f"User drinks tea. #{next(numbers)}", scope=scope, tier="semantic")

    return repeat(remember, start, seconds)


def warm_up_writer(url: str, name: str) -> None:
    system(url, name).memory.remember("User drinks tea.", scope=random.randrange(10**12), tier="semantic")


def repeat(call: Callable[[], object], start: float, seconds: float) -> tuple[int, float]:
    """How many calls succeeded, and when the last one ended."""
    done = 0
    time.sleep(max(start - time.time(), 0))
    while time.time() < start + seconds:
        with suppress(StorageError):
            call()
            done += 1
    return done, time.time()


class Team:
    """One system's workers. Each is a pool of one process, so that a job goes to the worker that we name."""

    def __init__(self, url: str, name: str, workers: list[Pool]) -> None:
        self.url, self.name, self.workers = url, name, workers

    def run(self, size: int, work: Callable[..., Any], *args: Any) -> list[Any]:
        jobs = [worker.apply_async(work, (self.url, self.name, *args)) for worker in self.workers[:size]]
        return [job.get() for job in jobs]

    def rate(self, size: int, work: Callable[..., tuple[int, float]], seconds: float, *args: Any) -> float:
        start = time.time() + 0.2
        done, ended = zip(*self.run(size, work, start, seconds, *args), strict=True)
        return float(sum(done) / (max(ended) - start))

    def requests(self, size: int) -> tuple[float, float]:
        """For a turn: all its requests, and those on a collection that every user's turns touch."""
        users = list(range(USERS))
        self.run(size, requests, users)  # so that each worker knows each user
        log = []
        for number in range(COUNTED // USERS):
            log += self.workers[number % size].apply(requests, (self.url, self.name, users))
        touched = defaultdict(set)
        for user, paths in log:
            for path in paths:
                touched[collection(path)].add(user)
        shared = [sum(len(touched[collection(path)]) == USERS for path in paths) for _, paths in log]
        return mean(len(paths) for _, paths in log), mean(shared)


def collection(path: str) -> str:
    return path.partition("/collections/")[2].partition("/")[0]


def in_turns(teams: list[Team], measure: Callable[[Team, int], float]) -> dict[str, float]:
    figures = defaultdict(list)
    for number in range(ROUNDS):
        for team in teams:
            figures[team.name].append(measure(team, number))
    return {name: mean(own) for name, own in figures.items()}


def row(label: str, figures: dict[str, float], digits: int = 1) -> list[str]:
    cells = (f"{figures[name]:.{digits}f}" if name in figures else "" for name in (OURS, LAST, PEER))
    return [label, *cells, f"{figures[OURS] / figures[LAST]:.2f}" if figures.get(LAST) else ""]


def rows(url: str, sources: dict[str, Path | None], seconds: float, stack: ExitStack) -> Iterator[list[str]]:
    def hire(size: int, team: Team) -> None:
        while len(team.workers) < size:
            team.workers.append(stack.enter_context(processes(1, sources[team.name])))

    teams = [Team(url, name, []) for name in sources]
    for team in teams:
        address = f"{url}/api/v2/tenants/default_tenant/databases"
        httpx.post(address, json={"name": database(team.name)}).raise_for_status()
        hire(WORKERS, team)
        team.run(1, prepare)
        team.run(WORKERS, warm_up)

    for size, label in (1, "on the worker that had the last"), (2, "after another worker had the last"):
        counts = {team.name: team.requests(size) for team in teams}
        yield row(f"Requests for a turn, {label}", {name: both[0] for name, both in counts.items()})
    yield row("Of those, on a collection that all users share", {name: n[1] for name, n in counts.items()})

    for live, label in (True, ""), (False, ", with the vectors cached"):
        rates = in_turns(teams, lambda team, _, live=live: team.rate(WORKERS, serve, seconds, live))
        yield row(f"Turns a second, {WORKERS} workers{label}", rates)

    teams = [team for team in teams if team.name != PEER]
    for team in teams:
        hire(WRITERS, team)
        team.run(WRITERS, warm_up_writer)
    alone = in_turns(teams, lambda team, number: team.rate(1, write, seconds, f"alone{number}"))
    yield row("Writes a second on one scope, 1 worker", alone)
    together = in_turns(teams, lambda team, number: team.rate(WRITERS, write, seconds, f"together{number}"))
    yield row(f"Writes a second on one scope, {WRITERS} workers", together)
    yield row(f"{WRITERS} workers over 1", {name: together[name] / alone[name] for name in alone}, 2)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seconds", type=float, default=4, help=f"for each of a figure's {ROUNDS} rounds")
    args = options.parse_args()
    with (
        releases() as sources,
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        ExitStack() as stack,
    ):
        header = ["", OURS, LAST, PEER, "Ours over the last release's"]
        table(header, rows(server.url, {**sources, PEER: None}, args.seconds, stack))


if __name__ == "__main__":
    main()
