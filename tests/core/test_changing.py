from datetime import timedelta
from itertools import permutations

import pytest

from tests.support import texts
from tiered_memory import InvalidInputError, MemoryNotFoundError


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "backdated"])
def test_the_latest_value_is_current_and_as_of_finds_the_earlier(memory, reopen, order):
    for text, at in [("The plan is Basic", "2025-03-01"), ("The plan is Pro", "2025-06-01")][::order]:
        memory.remember(text, id="plan", at=at)
    for _ in ("before a restart", "after"):
        assert texts(memory.recall("the plan is Basic")) == ["The plan is Pro"]
        assert texts(memory.recall("plan", as_of="2025-04-15")) == ["The plan is Basic"]
        assert memory.recall("plan", as_of="2025-01-01") == []
        assert texts(memory.history("plan")) == ["The plan is Basic", "The plan is Pro"]
        memory.close()
        memory = reopen()


def test_an_undated_value_replaces_even_one_dated_in_the_future(memory):
    memory.remember("Dentist in December", id="dentist", at="2025-12-01")
    memory.remember("Dentist cancelled", id="dentist")
    assert memory.get("dentist").text == "Dentist cancelled"


def test_a_new_value_keeps_the_fields_left_out(memory, clock):
    old = memory.remember("Basic", id="plan", importance=0.9, metadata={"a": 1}, pinned=True, speaker="Ana")
    clock.advance(days=1)
    assert memory.remember("Pro", id="plan") == old.model_copy(update={"text": "Pro", "at": clock.now})


def test_a_new_fact_leaves_the_others_alone(memory):
    home = memory.remember("Lives in Porto")
    memory.remember("Works at Norte")
    assert memory.history(home.id) == [home]


def test_updating_the_text_keeps_the_rest_and_the_old_words_no_longer_find_it(memory, clock):
    old = memory.remember("Drives a Volvo", id="car", metadata={"a": 1}, importance=0.6)
    clock.advance(days=2)
    assert memory.update("car", text="Cycles everywhere") == old.model_copy(
        update={"text": "Cycles everywhere"}
    )
    assert memory.recall("Volvo") == []
    assert texts(memory.recall("cycles")) == ["Cycles everywhere"]
    assert texts(memory.recall("Volvo", as_of=clock.now - timedelta(days=1))) == ["Drives a Volvo"]


def test_updating_other_fields_makes_no_new_version(memory, reopen):
    old = memory.remember(
        "A note", id=1, metadata={"a": 1}, speaker="Ana", ttl=timedelta(hours=1), pinned=True
    )
    changes = {"importance": 0.0, "metadata": {}, "speaker": None, "pinned": False, "tier": "procedural"}
    memory.update(1, ttl=None, **changes)
    memory.close()
    assert reopen().history(1) == [old.model_copy(update={**changes, "expires_at": None})]


def test_an_updated_episode_keeps_no_trace_of_its_old_event(memory):
    id = memory.remember_episode("Crashed the car", participants=["Ana"]).id
    record = memory.update(id, text="Parked the car")
    assert (record.event, record.participants) == ("Parked the car", ["Ana"])


def test_a_missing_id_raises(memory):
    memory.remember("Ben's", id="note", scope="ben")
    with pytest.raises(MemoryNotFoundError, match="note"):
        memory.update("note", scope="ana", text="Ana's")
    with pytest.raises(MemoryNotFoundError, match="note"):
        memory.promote("note", scope="ana")


def test_a_stored_memory_cannot_become_scratch(memory):
    memory.remember("A note", id=1)
    with pytest.raises(InvalidInputError, match="working"):
        memory.update(1, tier="working")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_value_that_returns_is_current_in_whatever_order_it_is_told(open_memory, order):
    memory = open_memory(default_tier="semantic")
    told = [("Lives in Oslo", "2024-01-01"), ("Lives in Rome", "2024-05-01"), ("Lives in Oslo", "2024-09-01")]
    for text, at in map(told.__getitem__, order):
        memory.remember(text, id="home", at=at)
    assert [(version.text, str(version.at.date())) for version in memory.history("home")] == told
    for text, at in told:
        assert memory.recall("lives", as_of=at)[0].text == text
