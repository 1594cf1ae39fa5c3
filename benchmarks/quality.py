"""How much of the labelled evidence reaches the prompt, within a token budget."""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

from benchmarks.common import CachedEmbedder, Item, notes, parser, table
from tiered_memory import TieredMemory
from tiered_memory.models.embedder import as_embedder
from tiered_memory.models.reranker import RerankerLike, as_reranker
from tiered_memory.recall import weights

Figures = dict[str, Any]

BUDGETS = {"locomo": [500, 2000], "locomo_facts": [250], "longmemeval": [1000], "prefeval": [150]}
PEERS = {"mem0": "Mem0", "BM25": "Bm25", "Hybrid": "Hybrid"}
OURS = "llm-tiered-memory"
SIGNALS = {
    "Words": ["WORDS"],
    "Neighbouring turns": ["NEARBY_WORDS", "ANSWER"],
    "Session or day": ["SESSION"],
    "Named speaker": ["SPEAKER"],
    "Named date": ["DATE"],
    "User over assistant": ["NOT_ASSISTANT"],
    "Place and form of a turn": ["OPENING", "STATEMENT"],
}
CURVE = [125, 250, 500, 1000, 2000]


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

    def close(self) -> None:
        self.memory.close()


def measure(
    args: argparse.Namespace,
    data: str,
    system: str = OURS,
    *,
    budgets: Sequence[int] = (),
    off_topic: Sequence[str] = (),
    model: str | None = None,
    reranker: "RerankerLike | None" = None,
) -> list[Figures]:
    """The scorer's figures for each budget."""
    embedder = CachedEmbedder(model) if model else CachedEmbedder()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if system == OURS:
            subject = stack.enter_context(closing(Ours(folder, embedder, reranker)))
        else:
            subject = getattr(args.shared.tool("peers"), PEERS[system])(folder, embedder)
        scopes = args.shared.scopes(data)[:: args.every]
        figures: list[Figures] = args.shared.tool("score").score(
            subject, scopes, budgets or BUDGETS[data], off_topic
        )
        return figures


def evidence(args: argparse.Namespace, **options: Any) -> Iterator[str]:
    """A cell for each data set and budget."""
    for data in args.data:
        for row in measure(args, data, **options):
            cell = f"{row['evidence']:.3f}" + (f" in {row['mean_tokens']}" if data == "prefeval" else "")
            yield cell + ("" if row["silent_off_topic"] is None else f" ({row['silent_off_topic']:.2f})")


def columns(args: argparse.Namespace) -> list[str]:
    return [f"{data}, {budget:,}" for data in args.data for budget in BUDGETS[data]]


def peers(args: argparse.Namespace) -> None:
    fields = ["evidence", "answer_shown", "mean_tokens", "over_budget", "silent_off_topic"]
    rows = (
        [
            f"{data}, {row['budget']:,}",
            system,
            *("" if row[field] is None else row[field] for field in fields),
        ]
        for data in args.data
        for system in args.systems
        for row in measure(args, data, system, off_topic=args.shared.off_topic())
    )
    table(["Data, budget", "System", "Evidence", "Answer shown", "Tokens", "Over budget", "Silent"], rows)


def silence(args: argparse.Namespace) -> None:
    messages = Path(__file__).with_name("off_topic.txt").read_text(encoding="utf-8").splitlines()
    rows = ([data, measure(args, data, off_topic=messages)[0]["silent_off_topic"]] for data in args.data)
    table(["Data", f"Silent on {len(messages)} more messages"], rows)


def signals(args: argparse.Namespace) -> None:
    def rows() -> Iterator[list[str]]:
        yield ["Nothing", *evidence(args)]
        for signal, names in SIGNALS.items():
            with patch.multiple(weights, **dict.fromkeys(names, 0.0)):
                yield [signal, *evidence(args)]

    table(["Left out", *columns(args)], rows())


def follow_ups(args: argparse.Namespace) -> None:
    """LoCoMo's questions that name one speaker, turned into two kinds of follow-up."""
    found = defaultdict(list)
    with TieredMemory(embedder=CachedEmbedder()) as memory:
        for scope in args.shared.scopes("locomo")[:: args.every]:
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
    def milliseconds(model: str) -> str:
        embedder, questions = as_embedder(model), args.shared.questions()[:50]
        embedder.query("Load the model.")
        started = time.process_time()
        for question in questions:
            embedder.query(question)
        return f"{(time.process_time() - started) * 1000 / len(questions):.0f} ms"

    off_topic = args.shared.off_topic()
    rows = (
        [model, milliseconds(model), *evidence(args, model=model, off_topic=off_topic)]
        for model in args.models
    )
    table(["Embedder (silence in brackets)", "A query", *columns(args)], rows)


def reranker(args: argparse.Namespace) -> None:
    model = as_reranker(args.reranker)
    scores = cache(lambda query, texts: model.scores(query, list(texts)))  # each budget asks the same again
    choices = {"None": None, args.reranker: lambda query, texts: scores(query, tuple(texts))}
    rows = ([name, *evidence(args, reranker=choice)] for name, choice in choices.items())
    table(["Reranker", *columns(args)], rows)


def plot(args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for system in args.systems:
        rows = measure(args, "locomo", system, budgets=CURVE)
        axes.plot([row["mean_tokens"] for row in rows], [row["evidence"] for row in rows], "o-", label=system)
    axes.set(xscale="log", xlabel="Tokens in the prompt", ylabel="Share of the evidence", title="LoCoMo")
    axes.set_xticks(CURVE, [f"{budget:,}" for budget in CURVE])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.output, dpi=120)


def main() -> None:
    parts = {part.__name__: part for part in (peers, silence, signals, follow_ups, embedders, reranker, plot)}
    options = parser(__doc__)
    options.add_argument("part", nargs="?", choices=parts, default="peers")
    options.add_argument("--data", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    options.add_argument("--every", type=int, default=1, help="use every Nth scope")
    options.add_argument("--systems", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    options.add_argument("--models", nargs="+", default=["sentence-transformers/all-MiniLM-L12-v2"])
    options.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    options.add_argument("--output", default="docs/evidence.png", help="where the plot goes")
    args = options.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
