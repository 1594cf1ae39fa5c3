"""How much of the labelled evidence reaches the prompt, within a token budget.

Our own data sets are in benchmarks/data. Public ones are used if their authors' files are under --folder.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

from benchmarks import datasets, scoring
from benchmarks.common import CachedEmbedder, Item, notes, table
from benchmarks.peers import Bm25, Cosine, Hybrid, Mem0, Peer
from tiered_memory import TieredMemory
from tiered_memory.models.embedder import DEFAULT_MODEL
from tiered_memory.models.reranker import RerankerLike, as_reranker
from tiered_memory.recall import weights

OURS = "llm-tiered-memory"
PEERS: dict[str, type[Peer]] = {"Cosine": Cosine, "mem0": Mem0, "BM25": Bm25, "Hybrid": Hybrid}
# A set that is not named here is scored at 500 tokens, with the default embedder.
BUDGETS = {
    "everyday": [200, 500],
    "everyday_long": [200, 500],
    "everyday_unseen": [200, 500],
    "locomo": [500, 2000],
    "locomo_facts": [250],
    "longmemeval": [1000],
    "prefeval": [150],
    "chinese_facts": [250],
}
FIGURES = {
    "evidence": ".3f",
    "answer shown": ".3f",
    "tokens": ".0f",
    "over budget": ".0%",
    "silent": ".2f",
    "misled": ".2f",
    "impersonal tokens": ".0f",
    "profile found": ".2f",
    "profile sound": ".2f",
}


class Ours:
    """Turns go to the episodic tier, and one-line facts to the semantic tier."""

    def __init__(self, folder: str, embedder: CachedEmbedder, reranker: "RerankerLike | None" = None) -> None:
        self.now = datetime.now(UTC)
        self.memory = TieredMemory(folder, embedder=embedder, reranker=reranker, clock=lambda: self.now)

    def load(self, scope: str, items: list[Item]) -> None:
        self.now = max((datetime.fromisoformat(item["at"]) for item in items if item["at"]), default=self.now)
        self.memory.remember(
            notes(items), scope=scope, tier="episodic" if items[0]["session"] else "semantic"
        )

    def ask(self, scope: str, question: Item, budget: int) -> str:
        if question.get("at"):
            self.now = datetime.fromisoformat(question["at"])
        return self.memory.context(question["q"], scope=scope, budget=budget).text

    def profile(self, scope: str) -> list[str]:
        return [fact.text for fact in self.memory.profile(scope=scope)]

    def close(self) -> None:
        self.memory.close()


def measure(
    args: argparse.Namespace,
    data: str,
    system: str = OURS,
    *,
    model: str | None = None,
    reranker: "RerankerLike | None" = None,
) -> list[scoring.Tally]:
    """The scorer's figures for each budget."""
    embedder = CachedEmbedder(model or DEFAULT_MODEL)
    off_topic = Path(__file__).with_name("off_topic.txt").read_text(encoding="utf-8").splitlines()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        subject: scoring.System = (
            stack.enter_context(closing(Ours(folder, embedder, reranker)))
            if system == OURS
            else PEERS[system](folder, embedder)
        )
        scopes = datasets.load(data, args.folder)[:: args.every]
        return scoring.score(subject, scopes, BUDGETS.get(data, [500]), off_topic)


def cell(tally: scoring.Tally, name: str) -> str:
    return "" if (figure := tally.figure(name)) is None else format(figure, FIGURES[name])


def summaries(args: argparse.Namespace, **options: Any) -> Iterator[str]:
    """A cell for each data set and budget: the evidence, the tokens that it took, and the silence."""
    for data in args.data:
        for tally in measure(args, data, **options):
            yield f"{cell(tally, 'evidence')} in {cell(tally, 'tokens')} ({cell(tally, 'silent')})"


def columns(args: argparse.Namespace) -> list[str]:
    return [f"{data}, {budget:,}" for data in args.data for budget in BUDGETS.get(data, [500])]


def peers(args: argparse.Namespace) -> None:
    rows = (
        [f"{data}, {tally.budget:,}", system, *(cell(tally, name) for name in FIGURES)]
        for data in args.data
        for system in args.systems
        for tally in measure(args, data, system)
    )
    table(["Data, budget", "System", *map(str.capitalize, FIGURES)], rows)


def signals(args: argparse.Namespace) -> None:
    """Each signal's weights are set to zero in turn, and the others are not fitted again."""

    def without(signal: str) -> weights.Weights:
        fitted = json.loads(weights.FILE.read_text(encoding="utf-8"))
        for model in ("rank_passage", "rank_fact"):
            fitted[model] = {
                t: w for t, w in fitted[model].items() if weights.FEATURES[t.partition("*")[0]] != signal
            }
        return weights.Weights(fitted)

    def rows() -> Iterator[list[str]]:
        for signal in dict.fromkeys(["nothing", *weights.FEATURES.values()]):
            with patch.object(weights, "shipped", return_value=without(signal)):
                yield [signal, *summaries(args)]

    table(["Left out", *columns(args)], rows())


def follow_ups(args: argparse.Namespace) -> None:
    """LoCoMo's questions that name one speaker, turned into two kinds of follow-up."""
    found = defaultdict(list)
    with TieredMemory(embedder=CachedEmbedder()) as memory:
        for scope in datasets.load("locomo", args.folder)[:: args.every]:
            memory.remember(scope["items"], scope=scope["scope"], tier="episodic")
            chat = memory.conversation(scope=scope["scope"])
            speakers, last_about = {item["speaker"] for item in scope["items"]}, {}
            for question in random.Random(0).sample(scope["questions"], len(scope["questions"])):
                text, named = question["q"], [name for name in speakers if name in question["q"]]
                if len(named) != 1:
                    continue
                [name] = named
                cases = {
                    "The name as a pronoun, after another question about that person": (
                        text.replace(f"{name}'s", "their").replace(name, "they"),
                        last_about.get(name, f"Who is {name}?"),
                    ),
                    '"Tell me more about that", after the question': ("Tell me more about that", text),
                }
                last_about[name] = text
                for case, (message, before) in cases.items():
                    blocks = chat.context(message, shown=[]), chat.context(message, shown=[before])
                    shown = [{hit.id for hit in block.hits} for block in blocks]
                    found[case].append([mean(id in ids for id in question["evidence"]) for ids in shown])
    rows = (
        [case, *(f"{mean(each):.3f}" for each in zip(*pairs, strict=True))] for case, pairs in found.items()
    )
    table(["Follow-up", "Alone", "With the previous turn"], rows)


def embedders(args: argparse.Namespace) -> None:
    table(["Embedder", *columns(args)], ([model, *summaries(args, model=model)] for model in args.models))


def reranker(args: argparse.Namespace) -> None:
    model = as_reranker(args.reranker)
    scores = cache(lambda query, texts: model.scores(query, list(texts)))  # each budget asks the same again
    choices = {"None": None, args.reranker: lambda query, texts: scores(query, tuple(texts))}
    table(["Reranker", *columns(args)], ([name, *summaries(args, reranker=r)] for name, r in choices.items()))


def main() -> None:
    parts = {part.__name__: part for part in (peers, signals, follow_ups, embedders, reranker)}
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("part", nargs="?", choices=parts, default="peers")
    options.add_argument(
        "--folder", type=Path, default="../shared/data", help="where the public data sets are"
    )
    options.add_argument("--data", nargs="+", help="the sets to use; by default, all that are there")
    options.add_argument("--every", type=int, default=1, help="use every Nth scope")
    options.add_argument("--systems", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    options.add_argument("--models", nargs="+", default=["sentence-transformers/all-MiniLM-L12-v2"])
    options.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    args = options.parse_args()
    present = datasets.available(args.folder)
    needed = ["locomo"] if args.part == "follow_ups" else args.data or ()
    if absent := [name for name in needed if name not in present]:
        options.error(
            f"found no {' or '.join(absent)} under {args.folder}. These are there: {', '.join(present)}"
        )
    if args.data is None and (skipped := [name for name in datasets.PUBLIC if name not in present]):
        print(f"Skipping the public sets that are not under {args.folder}: {', '.join(skipped)}")
    args.data = args.data or present
    parts[args.part](args)


if __name__ == "__main__":
    main()
