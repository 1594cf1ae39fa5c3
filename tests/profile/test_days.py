"""Whose day it is: the periods that a question names, and the dates in a block."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support import Clock, texts
from tiered_memory import InvalidInputError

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
