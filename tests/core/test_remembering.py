import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from tests.support import bag_of_words, texts
from tiered_memory import ALL_SCOPES, ModelError, Tier


def test_every_field_survives_a_restart(memory, reopen, clock):
    metadata = {"": [1, 2.5, None, True, {"$x": {}}], "#big": 2**80, "odd": "\ud800\0", "tier": "x"}
    fields = {"id": "note", "importance": 0.1 + 0.2, "metadata": metadata, "speaker": "Ana", "session": "s"}
    at = datetime(1969, 7, 20, 20, 17, 40, 123456, UTC)
    stored = memory.remember("a\0b 日本", scope="ana", at=at, ttl=timedelta(days=1), pinned=True, **fields)
    memory.close()

    assert reopen().get("note", scope="ana") == stored
    assert stored.model_dump(include=set(fields)) == fields
    assert (stored.text, stored.at, stored.created_at, stored.pinned) == ("a\0b 日本", at, clock.now, True)
    assert stored.expires_at == clock.now + timedelta(days=1)


def test_only_working_memory_is_lost_by_a_restart(memory, reopen):
    memory.remember([{"text": f"about {tier}", "tier": tier} for tier in Tier])
    assert [record.tier for record in memory.records()] == list(Tier)
    memory.close()
    assert [record.tier for record in reopen().records()] == [
        "short_term",
        "semantic",
        "episodic",
        "procedural",
    ]


def test_a_list_keeps_its_order_and_takes_keywords_as_defaults(memory):
    items = ["first", {"text": "second", "importance": 0.9, "speaker": None}, "third"]
    records = memory.remember(items, tier="long_term", importance=0.1, speaker="Ana")
    assert [(r.text, r.importance, r.speaker, r.tier) for r in records] == [
        ("first", 0.1, "Ana", "semantic"),
        ("second", 0.9, "Ana", "semantic"),
        ("third", 0.1, "Ana", "semantic"),
    ]
    assert list(memory.records()) == records
    assert memory.remember([]) == []


def test_items_may_name_their_own_scopes(memory):
    records = memory.remember([{"text": "x", "scope": scope} for scope in ("ana", "ben", "ana2")])
    assert [record.scope for record in records] == ["ana", "ben", "ana2"]
    assert memory.scopes() == ["ana", "ana2", "ben"]


def test_a_fact_said_twice_is_one_memory_reinforced(memory, clock):
    first = memory.remember("Lives in Porto", importance=0.7, metadata={"from": "form"})
    clock.advance(days=1)
    memory.remember("Lives in Porto")
    [again] = memory.records()
    assert (again.id, again.reinforcements, again.importance) == (first.id, 1, 0.7)
    assert (again.metadata, again.created_at, again.at) == ({"from": "form"}, first.created_at, clock.now)
    assert len(memory.history(first.id)) == 1


def test_twelve_threads_saying_one_sentence_make_one_memory(memory):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(memory.remember, ["Lives in Porto"] * 12))
    assert [record.reinforcements for record in memory.records()] == [11]


def test_a_recurring_event_stays_several(memory):
    memory.remember(
        [{"text": "Went swimming", "at": day} for day in ("2025-05-01", "2025-05-08")], tier="episodic"
    )
    memory.remember("Went swimming", at="2025-05-08", tier="episodic")
    assert [record.at.day for record in memory.records()] == [1, 8]


def test_remember_never_moves_a_memory_down(memory):
    memory.remember("Reset the router", tier="procedural")
    assert memory.remember("Reset the router", tier="working").tier == "procedural"
    assert memory.remember("Reset the router").tier == "procedural"
    assert memory.remember("Reset the router", tier="semantic").tier == "semantic"


def test_scratch_said_again_as_a_fact_is_stored_with_its_history(memory, reopen):
    memory.remember("Draft one", id="draft", tier="working")
    memory.remember("Draft two", id="draft")
    memory.close()
    assert [(r.text, r.tier) for r in reopen().history("draft")] == [
        ("Draft one", "semantic"),
        ("Draft two", "semantic"),
    ]


def test_nothing_is_stored_if_the_embedder_fails_on_one_text(reopen):
    def fussy(batch):
        if "fact 7" in batch:
            raise RuntimeError("quota exceeded")
        return bag_of_words(batch)

    memory = reopen(embedder=fussy, default_tier="semantic")
    with pytest.raises(ModelError, match="quota exceeded"):
        memory.remember([{"text": f"fact {n}", "scope": n % 2} for n in range(10)])
    assert list(memory.records(scope=ALL_SCOPES)) == []


def test_metadata_is_never_embedded(open_memory):
    seen = []
    memory = open_memory(embedder=lambda batch: seen.extend(batch) or bag_of_words(batch))
    memory.remember("A note", tier="semantic", metadata={"password": "hunter2"})
    assert "A note" in seen
    assert "hunter2" not in "".join(seen)
    assert memory.recall("hunter2") == []


def test_changing_a_dict_afterwards_does_not_change_the_memory(memory):
    metadata = {"tags": ["a"]}
    memory.remember("A note", id=1, metadata=metadata).metadata["tags"].append("b")
    metadata["tags"].append("c")
    assert memory.get(1).metadata == {"tags": ["a"]}


def test_the_embedding_comes_on_request(memory):
    memory.remember("Lives in Porto", id="home")
    [expected] = bag_of_words(["Lives in Porto"])
    assert memory.get("home").embedding is None
    assert memory.get("home", embedding=True).embedding == pytest.approx(expected / np.linalg.norm(expected))


def test_naive_and_aware_times_sort_and_filter_together(memory):
    tokyo = timezone(timedelta(hours=9))
    memory.remember("trip noon", at=datetime(2025, 5, 1, 12))
    memory.remember("trip early", at=datetime(2025, 5, 1, 13, tzinfo=tokyo))
    memory.remember("trip late", at="2025-05-01T20:00:00-03:00")
    assert texts(memory.records()) == ["trip early", "trip noon", "trip late"]
    bounds = {"since": "2025-05-01T05:00", "until": datetime(2025, 5, 1, 21, tzinfo=tokyo)}
    assert texts(memory.records(**bounds)) == texts(memory.recall("trip", **bounds)) == ["trip noon"]


def test_filters_apply_before_the_cut(memory):
    memory.remember([f"tea number {n}" for n in range(30)], metadata={"urgent": 1})
    memory.remember("tea with milk and two sugars", metadata={"urgent": True}, tier="procedural", session="s")
    for filters in {"where": {"urgent": True}}, {"tier": ["procedural", "episodic"]}, {"session": "s"}:
        assert texts(memory.recall("tea number", k=1, **filters)) == ["tea with milk and two sugars"]


def test_an_empty_store_recalls_nothing(memory):
    assert memory.recall("anything", scope="new") == []
    assert (memory.context("anything").text, memory.context("anything").tokens) == ("", 0)
    assert memory.get("missing") is None


def test_an_episode_comes_back_as_fields(memory, reopen):
    fields = {"context": "Friday deploy", "outcome": "rolled back", "participants": ["Ana", "Ben"]}
    memory.remember_episode("The release broke checkout", at="2025-05-02", importance=0.9, **fields)
    memory.remember("The release is on Fridays")
    memory.close()
    memory = reopen()

    [hit] = memory.recall_episodes("which release was rolled back?")
    assert hit.model_dump(include=set(fields)) == fields
    assert (hit.event, hit.at.day, hit.importance, hit.tier) == (
        "The release broke checkout",
        2,
        0.9,
        "episodic",
    )
    assert len(memory.recall_episodes("release", participant="Ben")) == 1
    assert memory.recall_episodes("release", participant="Cy") == []


def test_the_reinforced_procedure_ranks_first(memory):
    memory.remember(["deploy with alpha", "deploy with gamma"], tier="procedural")
    for favourite in ["deploy with alpha"] + ["deploy with gamma"] * 3:
        memory.remember(favourite, tier="procedural")
    assert texts(memory.recall("deploy"))[0] == "deploy with gamma"
    memory.remember(["deploy with alpha"] * 9, tier="procedural")
    assert texts(memory.recall("deploy"))[0] == "deploy with alpha"


def test_a_pinned_memory_lasts_and_leads_every_context(reopen):
    memory = reopen()
    assert memory.remember("Allergic to peanuts", pinned=True).tier == "semantic"
    memory.remember("Uses Rust at work", tier="semantic")
    assert texts(memory.context("Rust at work").hits) == ["Allergic to peanuts", "Uses Rust at work"]
    assert texts(memory.context("volcanoes", threshold=0.9).hits) == ["Allergic to peanuts"]
    assert memory.context("volcanoes", scope="other").text == ""


def test_k_bounds_a_context(memory):
    memory.remember([f"order {n} is late" for n in range(9)])
    assert len(memory.context("late order").hits) > 2
    assert len(memory.context("late order", k=2).hits) == 2


def test_progress_covers_storing_as_well_as_embedding(memory, capsys):
    notes = [
        {"text": f"note {n}", "scope": n % 3, "tier": "semantic" if n % 3 else "working"} for n in range(7)
    ]
    memory.remember(notes)
    assert capsys.readouterr().err == ""
    memory.remember(notes, progress=True)
    assert re.search(r"Embedding: 100%.*Storing: 100%\S* 7/7", capsys.readouterr().err, re.DOTALL)
