"""Whose day it is: the periods that a question names, and the dates in a block."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from tests.support import Clock, texts
from tiered_memory import InvalidInputError
from tiered_memory.entry import to_datetime
from tiered_memory.text.dates import periods

LOS_ANGELES = ZoneInfo("America/Los_Angeles")
# Its clocks went forward on Sunday 8 March 2026, and back on Sunday 1 November.
CASES = [
    ("2026-03-09", "today", "2026-03-09", "2026-03-10"),
    ("2026-03-09", "this morning", "2026-03-09", "2026-03-10"),
    ("2026-03-09", "yesterday", "2026-03-08", "2026-03-09"),
    ("2026-11-02", "yesterday", "2026-11-01", "2026-11-02"),
    ("2026-01-01", "last night", "2025-12-31", "2026-01-01"),
    ("2026-03-10", "the day before yesterday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-13", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-14", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-15", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-14", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-15", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-16", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-15", "last Sunday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "what did I say on Sunday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "last week", "2026-03-02", "2026-03-09"),
    ("2026-03-15", "last week", "2026-03-02", "2026-03-09"),
    ("2026-03-08", "this week", "2026-03-02", "2026-03-09"),
    ("2026-03-10", "the past week", "2026-03-03", "2026-03-11"),
    ("2026-03-10", "the last 3 days", "2026-03-07", "2026-03-11"),
    ("2026-03-10", "3 days ago", "2026-03-07", "2026-03-08"),
    ("2026-03-22", "two weeks ago", "2026-03-05", "2026-03-12"),
    ("2026-03-31", "last month", "2026-02-01", "2026-03-01"),
    ("2026-04-01", "last month", "2026-03-01", "2026-04-01"),
    ("2026-01-31", "last month", "2025-12-01", "2026-01-01"),
    ("2026-03-31", "a month ago", "2026-02-14", "2026-03-15"),
    ("2026-11-30", "this month", "2026-11-01", "2026-12-01"),
    ("2026-01-01", "last year", "2025-01-01", "2026-01-01"),
    ("2026-12-31", "this year", "2026-01-01", "2027-01-01"),
    ("2026-11-01", "in November", "2026-11-01", "2026-12-01"),
    ("2026-10-31", "in November", "2025-11-01", "2025-12-01"),
    ("2026-11-20", "last November", "2025-11-01", "2025-12-01"),
    ("2026-12-01", "on 1 November", "2026-11-01", "2026-11-02"),
    ("2025-03-01", "on 29 February", "2024-02-29", "2024-03-01"),
    ("2028-02-29", "in 2027", "2027-01-01", "2028-01-01"),
    ("2026-12-01", "on 2026-03-08", "2026-03-08", "2026-03-09"),
]


def midnight(day):
    return datetime.fromisoformat(day).replace(tzinfo=LOS_ANGELES)


@pytest.mark.parametrize(("today", "words", "start", "end"), CASES)
def test_a_period_runs_between_local_midnights_at_any_time_of_day(today, words, start, end):
    for now in (midnight(today), midnight(today).replace(hour=23, minute=59, second=59)):
        [period] = periods(words, now)
        assert tuple(map(to_datetime, period)) == (midnight(start), midnight(end))


EVENING = datetime(2026, 5, 5, 20, tzinfo=timezone(timedelta(hours=-7)))  # in UTC it is the 6th already


@pytest.mark.parametrize(
    ("offset", "store", "call"),
    [
        ("-07:00", {"clock": Clock(EVENING.astimezone(UTC))}, {}),
        ("Z", {"clock": Clock(EVENING)}, {}),
        ("Z", {"clock": Clock(EVENING.astimezone(UTC)), "timezone": "America/Los_Angeles"}, {}),
        ("Z", {"clock": Clock(EVENING.astimezone(UTC)), "timezone": "Asia/Tokyo"}, {"timezone": "-07:00"}),
    ],
    ids=["at", "clock", "store", "call"],
)
def test_yesterday_and_the_blocks_dates_are_the_users_own(open_memory, offset, store, call):
    memory = open_memory(**store)
    said = {
        "2026-05-03T21:00": "Fixed the gate.",
        "2026-05-04T21:00": "Repotted the ferns.",
        "2026-05-05T09:00": "Rang Ada.",
    }
    for at, text in said.items():
        local = datetime.fromisoformat(f"{at}-07:00")
        at = local.astimezone(UTC) if offset == "Z" else local
        memory.remember(text, tier="episodic", speaker="user", session=text, at=at)
    question = "What did we talk about yesterday?"
    assert texts(memory.recall(question, k=1, **call)) == ["Repotted the ferns."]
    assert "2026-05-04\n" in memory.context(question, k=1, **call).text
    assert (
        memory.conversation(k=1, **call).context(question).text == memory.context(question, k=1, **call).text
    )


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../etc", "+25:00", 7])
def test_an_unknown_zone_is_refused(open_memory, zone):
    with pytest.raises(InvalidInputError, match="timezone"):
        open_memory().recall("yesterday", timezone=zone)
