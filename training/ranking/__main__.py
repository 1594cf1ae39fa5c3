"""Fits recall's weights on the evaluation data, and writes them to tiered_memory/recall/weights.json.

Most weights are solved for (fitting.py). The few that act through packing are then searched for, one at a
time, by scoring real blocks. With --held-out nothing is written: each family of data sets is scored with
weights that were solved for without it.
"""

import argparse
import functools
import json
from pathlib import Path
from statistics import mean

from benchmarks import datasets, scoring
from benchmarks.common import CachedEmbedder, table
from tiered_memory.models.embedder import DEFAULT_MODEL, as_embedder
from tiered_memory.recall import weights
from training.ranking import fitting, scopes

CHATS = ("everyday", "everyday_long", "in_passing", "locomo", "longmemeval", "task_chats")
# Each number, the values to try, and the sets that it acts on.
SEARCHED = {
    ("reading", "small_scope"): ((25, 50, 100), ("everyday", "prefeval", "locomo_facts", "task_chats")),
    ("reading", "centring"): ((0.4, 0.7, 1.0), ("in_passing", "locomo", "locomo_facts", "task_chats")),
    ("reading", "one_letter"): ((0.3, 0.6, 1.0), ("chinese_facts",)),
    ("reading", "short_word"): ((0.3, 0.6, 1.0), ("everyday_other",)),
    ("reading", "lead_up"): ((1.0, 1.5, 3.0), ("follow-ups",)),
    ("worth", "thrift"): ((0.35, 0.5, 0.7, 1.0), CHATS),
    ("worth", "turn_price"): ((0.15, 0.22, 0.3, 0.6), CHATS),
    ("worth", "few_turns"): ((30, 60, 120), ("everyday", "task_chats")),
    ("worth", "note_price"): ((0.05, 0.1, 0.3), ("prefeval", "locomo_facts", "chinese_facts")),
    ("worth", "newer"): ((0.12, 0.17, 0.25), ("everyday", "everyday_long", "in_passing", "task_chats")),
    ("worth", "wide_open"): ((1.5, 2.7, 4.0), ("everyday_long", "locomo_facts", "documents")),
    ("worth", "blind_words"): ((0.15, 0.25, 0.4), ("chinese_facts", "a few Chinese notes")),
    ("least", "closeness"): ((2.5, 3.0), ("everyday", "prefeval", "shared notes")),
    ("least", "subject"): ((-0.8, -0.5, -0.2), ("everyday", "everyday_long", "prefeval")),
    ("least", "asked"): ((2.0, 3.0, 5.0), ("everyday", "looked up")),
}
FULL_BUDGET = 0.1  # the evidence that filling the whole budget must gain, to be worth it
MISLED = 0.1  # and that which an old value without the new one costs
CLEARLY = 0.003  # the gain that moves a number, lest it follow noise


def measure(data, fitted, off_topic=()):
    recaller = scopes.Recaller(data, weights.Weights(fitted))
    return scoring.score(recaller, data.scopes, [data.budget], off_topic)[0]


def merit(sets, fitted):
    tallies = (measure(data, fitted) for data in sets)
    return mean(
        t.figure("evidence")
        - FULL_BUDGET * t.figure("tokens") / t.budget
        - MISLED * (t.figure("misled") or 0)
        for t in tallies
    )


def search(sets, fitted):
    for (group, name), (values, names) in SEARCHED.items():
        own = [data for data in sets if data.name in names]
        trials = {
            value: fitted | {group: fitted[group] | {name: value}} for value in (*values, fitted[group][name])
        }
        merits = {value: merit(own, trial) for value, trial in trials.items()}
        print(name, {value: round(figure, 3) for value, figure in merits.items()}, flush=True)
        merits[fitted[group][name]] += CLEARLY
        fitted = trials[max(merits, key=merits.get)]
    return fitted


def cases_of(sets, fitted):
    return [
        (data.family, case)
        for data in sets
        if data.weight
        for case in fitting.cases(data, weights.Weights(fitted))
    ]


def held_out(sets, fitted):
    cases = cases_of(sets, fitted)

    @functools.cache
    def without(family):
        return fitting.fit([case for own, case in cases if own != family], fitted)

    def cell(data, weights_):
        tally = measure(data, weights_)
        return f"{tally.figure('evidence'):.3f} in {tally.figure('tokens'):.0f}"

    real = (data for data in sets if data.name in scopes.SOURCES)
    rows = (
        [f"{data.name}, {data.budget:,}", cell(data, fitted), cell(data, without(data.family))]
        for data in real
    )
    table(["Data, budget", "Fitted on all", "Fitted without its family"], rows)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "--folder", type=Path, default="../shared/data", help="where the public data sets are"
    )
    options.add_argument("--held-out", action="store_true", help="report figures, and write nothing")
    args = options.parse_args()
    if absent := sorted({*scopes.SOURCES, "longmemeval"} - set(datasets.available(args.folder))):
        print(f"Recall's weights are left as they are, since {args.folder} lacks {', '.join(absent)}.")
        return
    sets = scopes.load(
        args.folder, functools.cache(lambda name: as_embedder(CachedEmbedder(name or DEFAULT_MODEL)))
    )
    fitted = json.loads(weights.FILE.read_text(encoding="utf-8"))
    if args.held_out:
        held_out(sets, fitted)
        return
    # The shortlists depend on the weights, so they are solved for both before and after the search.
    fitted = search(sets, fitting.fit([case for _, case in cases_of(sets, fitted)], fitted))
    fitted = fitting.fit([case for _, case in cases_of(sets, fitted)], fitted)
    weights.FILE.write_text(json.dumps(fitted, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
