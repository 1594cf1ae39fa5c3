"""A few of the schedules that `make stress` runs by the thousand, and proof that their check can fail."""

from math import inf

import pytest

from tests.stress import simulation
from tests.stress.model import Call, unexplained
from tests.stress.network import FAULTS

WRITE_A = "remember", "semantic", {"a": "one"}
WRITE_BOTH = "remember", "semantic", {"a": "one", "b": "two"}
UPDATE_A = "update", "a", {"text": "two"}
FORGET_A = "forget", ["a"]
READ = ("recall",)


def test_workers_under_faults_act_as_one_store():
    totals, reports = simulation.run([*range(10), 1116])  # the last has two threads commit at once
    assert not reports, "\n\n".join(reports.values())
    assert totals["calls that raised"] < totals["calls"] / 2
    assert all(totals[fault] for fault in FAULTS)


def test_a_writer_that_takes_every_number_for_won_is_found_out(monkeypatch):
    monkeypatch.setattr("tiered_memory.store.ledger.Ledger.holds", lambda *_: True)
    reports = (report for seed in range(100, 200) for report in simulation.run([seed])[1].values())
    assert any("No order of the calls explains" in report for report in reports)


def history(*calls):
    return [Call("worker", "ana", *call) for call in calls]


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([(WRITE_A, 1, 2), (READ, 3, 4, [])], id="a write lost, or a stale read"),
        pytest.param(
            [(WRITE_A, 1, 2), (UPDATE_A, 3, 4, "two"), (READ, 5, 6, ["one"])], id="an update undone"
        ),
        pytest.param([(WRITE_A, 1, 2), (FORGET_A, 3, 4, 1), (READ, 5, 6, ["one"])], id="forgotten, and back"),
        pytest.param([(WRITE_BOTH, 1, inf), (READ, 2, 3, ["one"])], id="half a write"),
        pytest.param([(WRITE_A, 1, inf), (READ, 2, 3, ["one"]), (READ, 4, 5, [])], id="readers disagree"),
        pytest.param(
            [(("record", "a", "b"), 1, 2), (("record", "c", "d"), 3, 4), (("history",), 5, 6, list("cdab"))],
            id="turns out of order",
        ),
        pytest.param([(WRITE_A, 1, 2), (("records",), 3, 4, [("one", 0.3, 1)])], id="applied twice"),
    ],
)
def test_the_check_finds_the_call_that_shows_a_fault(calls):
    calls = history(*calls)
    assert unexplained(calls) is calls[-1]


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([(WRITE_A, 1, 6), (READ, 2, 3, []), (READ, 4, 5, ["one"])], id="reads during a write"),
        pytest.param([(WRITE_A, 1, inf), (READ, 2, 3, [])], id="a failed write that never lands"),
        pytest.param([(WRITE_A, 1, inf), (READ, 2, 3, []), (READ, 4, 5, ["one"])], id="one that lands late"),
    ],
)
def test_the_check_allows_what_the_promises_do(calls):
    assert unexplained(history(*calls)) is None
