"""Fits recall's weights, and writes them to tiered_memory/recall/weights.json.

Most weights are solved for (fitting.py). The few that act through packing are then searched for, one at a
time, by scoring real blocks. Nothing is taken from the weights that were there before.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from benchmarks import scoring
from tiered_memory.models import encoder
from tiered_memory.recall import weights
from tiered_memory.threads import Latest
from training.ranking import fitting, scopes

EVERYDAY = ("everyday", "everyday, in less", "everyday, long", "everyday, long, in less")
CHATS = (*EVERYDAY, "friends", "long chats", "task chats")
NOTES = ("notes", "friends' facts")
# Each number, the values to try, and the sets that it acts on. It starts at the middle one.
SEARCHED = {
    ("reading", "small_scope"): ((25, 50, 75), ("everyday", *NOTES, "task chats")),
    ("reading", "centring"): ((0.4, 0.7, 1.0), ("everyday, long", "friends", *NOTES, "task chats")),
    ("reading", "one_letter"): ((0.3, 0.6, 1.0), ("notes",)),
    ("reading", "short_word"): ((0.3, 0.6, 1.0), ("everyday",)),
    ("reading", "lead_up"): ((1.0, 2.0, 3.0), ("follow-ups",)),
    ("worth", "thrift"): ((0.6, 1.0, 1.4), CHATS),
    ("worth", "fact_first"): ((0.5, 1.0, 1.5), CHATS),
    ("worth", "turn_price"): ((0.15, 0.3, 0.6), CHATS),
    ("worth", "few_turns"): ((30, 60, 120), ("everyday", "task chats")),
    ("worth", "note_price"): ((0.04, 0.08, 0.15), NOTES),
    ("worth", "wide_open"): ((1.5, 2.5, 4.0), ("everyday, long", "friends' facts", "documents")),
    ("worth", "blind_words"): ((0.15, 0.25, 0.4), ("no reader", "no meaning")),
    ("least", "closeness"): ((0.5, 1.0, 1.5), ("everyday",)),
    ("least", "note_closeness"): ((-0.5, 0.0, 0.5), ("notes", "shared notes")),
    ("least", "need"): ((0.003, 0.01, 0.03), (*EVERYDAY, "notes")),
    ("least", "asked"): ((2.0, 3.0, 5.0), ("everyday", "looked up")),
}
# These are set by hand: enough to make the first shortlists.
START = {
    "reading": {"weak_pair": 0.3},
    "glance": {"meaning": 1, "words": 1, "speaker": 1, "in_period": 1, "assistant": -1},
}
FULL_BUDGET = 0.15  # the evidence that filling the whole budget must gain, to be worth it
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
        trials = {value: fitted | {group: fitted[group] | {name: value}} for value in values}
        merits = {value: merit(own, trial) for value, trial in trials.items()}
        print(name, {value: round(figure, 3) for value, figure in merits.items()}, flush=True)
        merits[fitted[group][name]] += CLEARLY
        fitted = trials[max(merits, key=merits.get)]
    return fitted


def solve(sets, fitted):
    return fitting.fit(
        [c for data in sets if data.weight for c in fitting.cases(data, weights.Weights(fitted))], fitted
    )


def start():
    fitted = {group: dict(START.get(group, {})) for group in (*START, *weights.MODELS, "worth", "least")}
    for (group, name), (values, _) in SEARCHED.items():
        fitted[group][name] = values[1]
    return fitted


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument(
        "--folder", type=Path, default="../shared/data", help="where the public data sets are"
    )
    encoder.base().recent = Latest(10**6)  # every search asks the same questions again
    sets = scopes.load(options.parse_args().folder)
    # The shortlists depend on the weights, so they are solved for both before and after the search.
    fitted = solve(sets, search(sets, solve(sets, start())))
    weights.FILE.write_text(json.dumps(fitted, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
