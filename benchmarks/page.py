"""What the page costs for a large scope, against a small one: python -m benchmarks.page [SIZE]"""

import random
import sys
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

from starlette.testclient import TestClient

from tests.support import bag_of_words
from tests.ui.story import FACTS, Reader
from tiered_memory import TieredMemory, ui
from tiered_memory.ui.site import developer_app

SMALL = 1_000  # enough to fill a page of every view
START = datetime(2024, 1, 1, tzinfo=UTC)
VIEWS = [
    "",
    "memories",
    "memories?page=10",
    "memories?tier=semantic",
    "memories?since=2024-01-02&until=2024-01-03",
    "memories?session=chat-3",
    "memories?q=word7",
    "memory?id=60",
    "try?message=word7+word8",
    "forget?all=1",
]


def notes(size):
    """Chats of 20 turns, with a stored fact for every four turns, and a few dozen facts said in passing."""
    choose = random.Random(0)
    for number in range(size):
        text = " ".join(f"word{choose.randrange(5_000)}" for _ in range(12))
        note = {"id": number, "text": text, "at": START + timedelta(minutes=10 * number)}
        if number % 5 == 4:
            yield note | {"tier": "semantic"}
            continue
        if number % (size // 40) == 0:
            note["text"] = choose.choice(list(FACTS))
        speaker = "assistant" if number % 5 % 2 else "user"
        yield note | {"tier": "episodic", "session": f"chat-{number // 25}", "speaker": speaker}


def milliseconds(client, address):
    """The least CPU time of several views, after one that loads the scope."""
    times = []
    for _ in range(6):
        started = time.process_time()
        client.get(address).raise_for_status()
        times.append(time.process_time() - started)
    return 1_000 * min(times[1:])


def main(size=100_000):
    with TieredMemory(embedder=bag_of_words, reader=Reader()) as memory:
        memory.remember(notes(SMALL), scope="small")
        memory.remember(notes(size), scope="large")
        developer = TestClient(developer_app(lambda: nullcontext(memory)))
        user = TestClient(ui.app(memory, scope=lambda request: request.headers["user"]))

        print(f"| View | Visitor | ms at {SMALL:,} | ms at {size:,} | Ratio |\n|---|---|---|---|---|")
        for view in VIEWS:
            for visitor, client, prefix in [("developer", developer, "/scopes/{}/"), ("user", user, "/")]:
                costs = []
                for scope in ("small", "large"):
                    client.headers["user"] = scope
                    costs.append(milliseconds(client, prefix.format(scope) + view))
                small, large = costs
                print(
                    f"| /{view} | {visitor} | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True
                )
        print(f"\nThe list of scopes takes {milliseconds(developer, '/'):.1f} ms.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
