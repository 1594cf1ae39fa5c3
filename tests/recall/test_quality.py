"""A quick floor under the figures in docs/benchmarks.md, a little below what these few scopes score."""

import gzip
import json
from contextlib import closing
from datetime import datetime
from statistics import mean

import pytest

from benchmarks import datasets, scoring
from benchmarks.quality import Ours
from tests.support import EVALUATION_DATA


def test_everyday_requests_get_the_facts_that_they_need(tmp_path):
    with closing(Ours(tmp_path, None)) as system:
        [tally] = scoring.score(system, datasets.load("everyday", tmp_path)[:3], [500])
    assert tally.figure("evidence") >= 0.93
    assert tally.figure("tokens") <= 360
    assert tally.figure("impersonal tokens") <= 70


@pytest.mark.skipif(not EVALUATION_DATA.is_dir(), reason="the public data is not in the project")
@pytest.mark.parametrize(
    ("data", "scopes", "budget", "least_evidence", "most_tokens"),
    [("locomo", 1, 500, 0.72, 500), ("locomo_facts", 1, 250, 0.77, 250), ("prefeval", 8, 150, 0.92, 145)],
)
def test_the_evidence_reaches_the_prompt(memory, clock, data, scopes, budget, least_evidence, most_tokens):
    found, tokens, silent = [], [], []
    with gzip.open(EVALUATION_DATA / f"{data}.jsonl.gz", "rt", encoding="utf-8") as lines:
        users = [json.loads(next(lines)) for _ in range(scopes)]
    for scope, user in enumerate(users):
        items = [{name: value for name, value in item.items() if value} for item in user["items"]]
        memory.remember(items, scope=scope, tier="episodic" if "session" in items[0] else "semantic")
        for question in user["questions"]:
            clock.now = datetime.fromisoformat(question["at"]) if question["at"] else clock.now
            block = memory.context(question["q"], scope=scope, budget=budget)
            found.append(mean(id in {hit.id for hit in block.hits} for id in question["evidence"]))
            tokens.append(block.tokens)
        for message in (EVALUATION_DATA / "off_topic.txt").read_text(encoding="utf-8").splitlines():
            silent.append(not memory.context(message, scope=scope).text)
    assert mean(found) >= least_evidence
    assert mean(tokens) <= most_tokens
    assert mean(silent) >= 0.85
