"""Whether messages, changes and requests to forget are understood, on default settings.

The rows are in benchmarks/data/reading_*.jsonl, and nothing is trained or tuned on them.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from statistics import mean

from benchmarks.common import Item, table
from benchmarks.datasets import OWN
from tiered_memory import Fact, TieredMemory

Verdicts = Iterator[tuple[str, bool]]
UNRELATED = "I restore old weathervanes."


class Person:
    """One row's user, in a scope of their own."""

    def __init__(self, judge: "Judge") -> None:
        self._judge, self._memory, self._scope = judge, judge.memory, next(judge.scopes)
        self.chats = [self._memory.conversation(scope=self._scope)]

    def says(self, message: str, answer: str = "All right.", *, after_days: float = 0) -> None:
        if after_days:
            self.waits(after_days)
            self.chats.append(self._memory.conversation(scope=self._scope))
        self.chats[-1].record(message, answer)

    def waits(self, days: float) -> None:
        self._judge.now += timedelta(days=days)

    def facts(self, words: str = "") -> list[Fact]:
        return [f for f in self._memory.profile(scope=self._scope) if words.casefold() in f.text.casefold()]

    def is_sent(self, words: str, request: str, budget: int, threshold: float | None = None) -> bool:
        block = self._memory.context(request, scope=self._scope, budget=budget, threshold=threshold)
        return words.casefold() in block.text.casefold()

    def has_said(self, words: str) -> bool:
        return any(words.casefold() in m["content"].casefold() for chat in self.chats for m in chat.history())


class Judge:
    def __init__(self) -> None:
        self.now, self.scopes = datetime(2026, 1, 5, 9, tzinfo=UTC), count()
        self.memory = TieredMemory(clock=lambda: self.now)

    def score(self, rows: Iterable[Item]) -> dict[str, list[bool]]:
        found = defaultdict(list)
        for row in rows:
            trial = _change if "relation" in row else _forgetting if "request" in row else _message
            language = "" if row.get("lang", "en") == "en" else ", other languages"
            for name, verdict in trial(Person(self), row):
                found[name + language].append(verdict)
        self.memory.close()
        return found


def _message(person: Person, row: Item) -> Verdicts:
    person.says(UNRELATED, row["before"] or "I see.")
    person.says(row["text"])
    label, is_taken = row["label"], not person.has_said(row["text"].strip()[:30])
    if label == "forget":
        yield (
            "requests to forget heard",
            is_taken and (row["about"] != "topic" or bool(person.facts(UNRELATED))),
        )
        return
    yield "false requests to forget", is_taken
    if label == "none":
        kinds = {fact.kind for fact in person.facts() if fact.text != UNRELATED}
        yield from ((f"false {kind}s", kind in kinds) for kind in ("fact", "instruction"))
    elif label == "temporary":
        person.waits(row["days"] / 5)
        held = person.facts(row["key"])
        person.waits(row["days"] * 4 / 5 + 7)
        yield "temporary facts that end in time", bool(held) and not person.facts(row["key"])
    else:
        yield f"{label}s found", any(fact.kind == label for fact in person.facts(row["key"]))


def _change(person: Person, row: Item) -> Verdicts:
    person.says(UNRELATED)
    person.says(row["old"], after_days=1)
    was_known = any(fact.until is None for fact in person.facts(row["old_key"]))
    person.says(row["new"], after_days=120)
    person.waits(14)
    has_ended = was_known and not person.facts(row["old_key"])
    if row["relation"] == "replaces":
        old, new = (person.is_sent(row[key], row["ask"], 200) for key in ("old_key", "new_key"))
        yield "changes followed", has_ended and bool(person.facts(row["new_key"]))
        yield from (("new values sent", new), ("old values sent alone", old and not new))
    elif was_known:
        yield "facts wrongly ended", has_ended


def _forgetting(person: Person, row: Item) -> Verdicts:
    for turn in (*row["turns"], [row["request"]]):
        person.says(*turn, after_days=2)

    def is_known(words: str) -> bool:
        return bool(person.facts(words)) or person.is_sent(words, words, 2_000, threshold=-1)

    yield (
        "topics wholly forgotten",
        not any(is_known(words) or person.has_said(words) for words in row["gone"]),
    )
    yield from (("other facts spared", is_known(words)) for words in row["kept"])


def rows_of(*files: Path) -> list[Item]:
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("files", nargs="*", type=Path, default=sorted(OWN.glob("reading_*.jsonl")))
    scores = Judge().score(rows_of(*options.parse_args().files))
    table(
        ["Measure", "Share", "Of"],
        ([name, f"{mean(own):.2f}", len(own)] for name, own in sorted(scores.items())),
    )
