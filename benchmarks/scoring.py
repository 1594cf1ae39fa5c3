"""Judges the text that a memory system would send to the model.

Only letters and digits are compared, so a system may lay out and escape its text as it likes.
"""

import html
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Protocol

from benchmarks.common import Item
from tiered_memory.models.tokens import as_token_counter

_ENOUGH = 240  # letters of a long memory, in a row
_QUOTED = 0.8  # the share of a quote, in a row


class System(Protocol):
    def load(self, scope: str, items: list[Item]) -> None: ...
    def ask(self, scope: str, question: Item, budget: int) -> str: ...


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, html.unescape(text).casefold()))


def has_run(prompt: str, wanted: str, length: int) -> bool:
    """Whether the prompt holds that many letters of `wanted` in a row."""
    length = max(min(length, len(wanted)), 1)
    return any(wanted[start : start + length] in prompt for start in range(len(wanted) - length + 1))


def has_quote(prompt: str, quote: str) -> bool:
    quote = letters(quote)
    return has_run(prompt, quote, int(len(quote) * _QUOTED))


def evidence_in(prompt: str, question: Item, texts: dict[str, str]) -> list[bool]:
    """For each quote of a question, or else each memory that answers it, whether it is in the prompt."""
    if question.get("quotes"):
        return [has_quote(prompt, quote) for quote in question["quotes"]]
    return [has_run(prompt, letters(texts[id]), _ENOUGH) for id in question["evidence"]]


@dataclass
class Tally:
    """One system's results on one data set, at one budget."""

    budget: int
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def figure(self, name: str) -> float | None:
        return mean(self.values[name]) if self.values.get(name) else None

    def add_question(self, text: str, question: Item, texts: dict[str, str]) -> None:
        prompt, tokens = letters(text), as_token_counter(None)(text)
        found = evidence_in(prompt, question, texts)
        self.values["evidence"].append(mean(found))
        self.values["tokens"].append(tokens)
        self.values["over budget"].append(tokens > self.budget)
        if stale := question.get("stale"):  # the old value without the new
            self.values["misled"].append(not all(found) and any(has_quote(prompt, old) for old in stale))
        answer = letters(question.get("answer") or "")
        if len(answer) > 3 and any(answer in letters(texts[id]) for id in question["evidence"]):
            self.values["answer shown"].append(answer in prompt)

    def add_profile(self, listed: Iterable[str], facts: Sequence[Item]) -> None:
        lines, replaced = [letters(line) for line in listed], {fact["replaces"] for fact in facts}
        current = [fact["quote"] for fact in facts if fact["quote"] not in replaced]
        self.values["profile found"] += [any(has_quote(line, quote) for line in lines) for quote in current]
        self.values["profile sound"] += [any(has_quote(line, f["quote"]) for f in facts) for line in lines]


def score(
    system: System, scopes: Iterable[Item], budgets: Sequence[int], off_topic: Sequence[str] = ()
) -> list[Tally]:
    tallies, count = [Tally(budget) for budget in budgets], as_token_counter(None)
    for scope in scopes:
        name, texts = scope["scope"], {item["id"]: item["text"] for item in scope["items"]}
        system.load(name, scope["items"])
        for tally in tallies:
            if "facts" in scope and (profile := getattr(system, "profile", None)):
                tally.add_profile(profile(name), scope["facts"])
            for question in scope["questions"]:
                tally.add_question(system.ask(name, question, tally.budget), question, texts)
            for message in off_topic:
                tally.values["silent"].append(not system.ask(name, {"q": message}, tally.budget))
            for message in scope.get("impersonal", ()):
                tally.values["impersonal tokens"].append(
                    count(system.ask(name, {"q": message}, tally.budget))
                )
    return tallies
