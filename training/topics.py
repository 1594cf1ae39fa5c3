"""Fits core/tiered_memory/knowing/topics.json, which decides what "forget about X" takes.

    python -m training.topics

The examples are model-written and model-labelled. It prints precision and recall on each user when the
weights are fitted on the others.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from tiered_memory.entry import Entry
from tiered_memory.facts.noticing import notice
from tiered_memory.knowing import topics
from tiered_memory.models.embedder import as_embedder
from tiered_memory.records import Tier
from tiered_memory.text.passages import split

EXAMPLES = Path(__file__).with_name("examples") / "topics.jsonl"
PENALTY = 0.02
MISS_COST = 2  # what is missed stays recallable, whereas what is withheld in error can be restored


def cases(user, embedder):
    """For each topic, its search, and the labels of the user's messages."""
    said = [(role, exchange[role]) for exchange in user["exchanges"] for role in ("user", "assistant")]
    times = dict(at=0, created_at=0, valid_from=0)
    entries = [
        Entry(
            id=str(n),
            seq=n,
            text=text,
            speaker=role,
            tier=Tier.EPISODIC,
            importance=0,
            spans=split(text),
            **times,
        )
        for n, (role, text) in enumerate(said)
    ]
    vectors = [embedder.documents([entry.text[start:end] for start, end in entry.spans]) for entry in entries]
    entries = notice(
        [replace(entry, vectors=own) for entry, own in zip(entries, vectors, strict=True)], embedder
    )
    return [
        (
            topics.TopicSearch(topic["topic"], entries, vectors, embedder),
            np.isin(np.arange(len(said) // 2), topic["about"]),
        )
        for topic in user["topics"]
    ]


def regress(features, labels):
    """A logistic model of the users' messages, by Newton's method."""
    names = [*features[0], "bias"]
    wanted = np.concatenate(labels)
    rows = np.vstack([np.column_stack(list(own.values()))[::2] for own in features])
    rows = np.column_stack([rows, np.ones(len(wanted))])
    counts, weights = np.where(wanted, MISS_COST, 1), np.zeros(len(names))
    for _ in range(30):
        chances = 1 / (1 + np.exp(-rows @ weights))
        slope = rows.T @ (counts * (chances - wanted)) + PENALTY * weights
        curve = rows.T * (counts * chances * (1 - chances)) @ rows + PENALTY * np.eye(len(names))
        weights -= np.linalg.solve(curve, slope)
    return dict(zip(names, weights.round(3).tolist(), strict=True))


def fit(examples):
    searches, labels = zip(*examples, strict=True)
    firsts = [search.first_pass() for search in searches]
    first = regress(firsts, labels)
    seconds = [
        search.second_pass(topics.log_odds(own, first)) for search, own in zip(searches, firsts, strict=True)
    ]
    # A memory that spells the topic out counts, unless it is no nearer to it than unrelated ones often are.
    unrelated = np.concatenate(
        [own["meaning"][::2][~about] for own, about in zip(firsts, labels, strict=True)]
    )
    clues = np.concatenate(
        [own["telling_word"][::2][~about] for own, about in zip(seconds, labels, strict=True)]
    )
    return {
        "first": first,
        "repeats": {"telling_word": round(np.quantile(clues, 0.995), 3)},
        "second": regress(seconds, labels),
        "spelt_out": {"meaning": round(np.quantile(unrelated, 0.8), 3)},
    }


def main():
    embedder = as_embedder(None)
    users = [cases(json.loads(line), embedder) for line in EXAMPLES.read_text("utf-8").splitlines()]
    taken, wanted = [], []
    for left_out in users:
        weights = fit([case for user in users if user is not left_out for case in user])
        for search, about in left_out:
            taken.extend(search.verdicts(weights)[::2])
            wanted.extend(about)
    right = np.sum(np.array(taken) & np.array(wanted))
    print(
        f"Topics, on unseen users: precision {right / np.sum(taken):.2f}, recall {right / np.sum(wanted):.2f}"
    )
    weights = fit([case for user in users for case in user])
    Path(topics.__file__).with_suffix(".json").write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
