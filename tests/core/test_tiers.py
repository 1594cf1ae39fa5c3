import gc
import logging
import threading
from datetime import timedelta

import pytest
from chromadb.api.models.Collection import Collection

from tests.support import bag_of_words, eventually, run_python, texts
from tiered_memory import Move, Settings, StorageError, TieredMemory


def tiers(memory, **filters):
    return {record.id: record.tier for record in memory.records(**filters)}


def test_consolidation_moves_by_importance_and_keeps_the_id(memory):
    memory.remember(
        [{"text": f"note {n}", "id": n, "importance": n / 10} for n in (4, 5, 8)], tier="working", scope="a"
    )
    report = memory.consolidate()
    assert tiers(memory, scope="a") == {"4": "working", "5": "short_term", "8": "semantic"}
    assert report.promoted == [
        Move("5", "a", "working", "short_term"),
        Move("8", "a", "working", "short_term"),
        Move("8", "a", "short_term", "semantic"),
    ]
    assert memory.consolidate().promoted == []


def test_three_recalls_make_a_short_term_memory_last(memory, reopen, clock):
    memory.remember(
        [{"text": "green tea", "id": "used"}, {"text": "old bicycle", "id": "idle"}], tier="short_term"
    )
    for _ in range(3):
        memory.get("idle"), list(memory.records())
        memory.recall("green tea")
    assert (memory.get("used").access_count, memory.get("used").accessed_at) == (3, clock.now)
    clock.advance(hours=24)
    assert tiers(memory) == {"used": "short_term"}
    assert memory.consolidate().expired == [Move("idle", None, "short_term", None)]
    memory.close()
    [kept] = reopen().records()
    assert (kept.tier, kept.access_count, kept.expires_at) == ("semantic", 3, None)


def test_a_recall_writes_nothing(memory, monkeypatch):
    memory.remember("green tea")
    with monkeypatch.context() as patch:
        for write in "add", "upsert", "update", "delete":
            patch.setattr(Collection, write, lambda *_, **__: pytest.fail("a recall wrote to Chroma"))
        assert memory.recall("tea")[0].access_count == 1
        assert memory.context("tea").hits[0].access_count == 2


@pytest.mark.parametrize("tier", ["working", "short_term", "semantic"])
def test_an_expired_memory_is_gone_before_consolidation(memory, clock, tier):
    memory.remember("door code 1234", id="code", scope="a", tier=tier, ttl=timedelta(hours=1), pinned=True)
    clock.advance(minutes=59)
    assert memory.recall("door code", scope="a")
    clock.advance(minutes=1)
    assert memory.recall("door code", scope="a") == memory.history("code", scope="a") == []
    assert memory.recall("door code", scope="a", as_of=clock.now - timedelta(minutes=30)) == []
    assert (memory.context("door code", scope="a").text, memory.get("code", scope="a")) == ("", None)
    assert (list(memory.records(scope="a")), memory.stats()) == ([], {})
    fresh = memory.remember("door code 9999", id="code", scope="a")
    assert (fresh.expires_at, fresh.pinned, memory.history("code", scope="a")) == (None, False, [fresh])


def test_promotion_goes_one_tier_and_keeps_a_ttl(memory, clock):
    memory.remember("A note", id=1, tier="working", ttl=timedelta(days=7))
    steps = [memory.promote(1) for _ in range(3)]
    assert [(step.tier, (step.expires_at - clock.now).days) for step in steps] == [
        ("short_term", 1),
        ("semantic", 7),
        ("semantic", 7),
    ]


def test_consolidation_reaches_scopes_not_opened_since_a_restart(memory, reopen, clock):
    memory.remember("fleeting", id=1, scope="ana", tier="short_term")
    memory.close()
    clock.advance(days=2)
    assert reopen().consolidate().expired == [Move("1", "ana", "short_term", None)]


def test_scratch_past_the_limit_is_dropped_unless_it_matters(reopen):
    memory = reopen(settings={"working_limit": 2}, default_tier="working")
    for id, importance in (
        ("vital", 0.6),
        ("idle", 0.1),
        ("again", 0.1),
        ("x", 0.1),
        ("again", 0.1),
        ("y", 0.1),
    ):
        memory.remember(f"note {id}", id=id, importance=importance)
    assert tiers(memory) == {"vital": "short_term", "again": "working", "y": "working"}


def test_scratch_is_bounded_over_all_scopes(open_memory):
    memory = open_memory(settings=Settings(working_total_limit=3))
    for scope in range(6):
        memory.remember("A note", scope=scope, tier="working", importance=0.6 if scope == 0 else 0.1)
    assert memory.scopes() == ["0", "3", "4", "5"]
    assert memory.stats()["0"]["short_term"] == 1


def test_retention_evicts_the_least_important_least_used_and_oldest(memory, reopen):
    notes = {"pinned": {"pinned": True}, "vital": {"importance": 0.9}, "used": {}, "old": {}, "new": {}}
    for day, (id, fields) in enumerate(notes.items(), 1):
        memory.remember(id, id=id, scope="a", at=f"2025-05-0{day}", **fields)
    memory.remember("other tier", id="turn", scope="a", tier="episodic", at="2001-01-01")
    memory.recall("used", scope="a", k=1)
    memory.close()

    memory = reopen(settings={"retention": {"semantic": {"max_count": 4}}})
    assert [move.id for move in memory.consolidate().evicted] == ["old"]
    memory.close()
    memory = reopen(settings={"retention": {"semantic": {"max_age": timedelta(days=29)}}})
    memory.consolidate()
    assert set(tiers(memory, scope="a")) == {"pinned", "new", "turn"}


def test_by_default_nothing_lasting_is_deleted(memory, clock):
    memory.remember(
        [{"text": tier, "tier": tier} for tier in ("semantic", "episodic", "procedural")], importance=0
    )
    clock.advance(days=36_500)
    memory.consolidate()
    assert len(tiers(memory)) == 3


def test_close_keeps_what_was_given_no_tier_and_the_scratch_that_matters(reopen):
    memory = reopen()
    memory.remember("bare")
    memory.remember([{"text": "vital", "importance": 0.5}, "idle"], tier="working")
    memory.close()
    memory.close()
    assert {r.text: r.tier for r in reopen().records()} == {"bare": "semantic", "vital": "short_term"}
    with pytest.raises(StorageError, match="closed"):
        memory.recall("vital")


def test_exit_consolidates_and_no_thread_holds_the_process(folder, open_memory):
    code = """
        memory = TieredMemory(sys.argv[1], embedder=bag_of_words)
        memory.remember("vital", tier="working", importance=0.6)
    """
    assert run_python(code, folder).stderr == ""
    assert [(record.text, record.tier) for record in open_memory(folder).records()] == [
        ("vital", "short_term")
    ]


def test_an_object_that_is_dropped_consolidates(folder, open_memory):
    survivor = open_memory(folder)
    TieredMemory(folder, embedder=bag_of_words).remember("vital", id=1, tier="working", importance=0.6)
    gc.collect()
    eventually(lambda: survivor.get(1))


def test_a_failed_background_move_is_logged_and_retried(open_memory, folder, monkeypatch, caplog):
    def broken(*_, **__):
        raise OSError("disk trouble")

    promoted = threading.Event()
    memory = open_memory(
        folder,
        settings=Settings(consolidation_interval=0.02),
        on_event=lambda event: event.kind == "promote" and promoted.set(),
    )
    with monkeypatch.context() as patch:
        patch.setattr(Collection, "add", broken)
        memory.remember("vital", id=1, tier="working", importance=0.6)
        eventually(lambda: any(record.levelno == logging.ERROR for record in caplog.records))
        assert tiers(memory) == {"1": "working"}
    assert promoted.wait(30)
    assert tiers(memory) == {"1": "short_term"}


def test_a_move_that_is_stored_but_reported_failed_leaves_one_copy(open_memory, folder, monkeypatch):
    def cut_off(self, **rows):
        add(self, **rows)
        raise OSError("connection lost")

    memory, add = open_memory(folder), Collection.add
    memory.remember("So that the move is not the store's first write", scope="other", tier="semantic")
    memory.remember("vital", id=1, tier="working", importance=0.6)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="connection lost"):
        patch.setattr(Collection, "add", cut_off)
        memory.consolidate()
    assert [record.tier for record in memory.records()] == ["short_term"]


def test_recall_goes_on_while_a_consolidation_waits_for_chroma(open_memory, server, monkeypatch):
    def slow(self, **rows):
        if self.name != "tiered-memory":
            waiting.set()
            recalled.append(done.wait(30))
        add(self, **rows)

    memory, add = open_memory(server.url, namespace="stalled"), Collection.add
    waiting, done, recalled = threading.Event(), threading.Event(), []
    memory.remember("vital", tier="working", importance=0.6)
    monkeypatch.setattr(Collection, "add", slow)
    (worker := threading.Thread(target=memory.consolidate)).start()
    assert waiting.wait(30)
    assert texts(memory.recall("vital")) == ["vital"]
    done.set()
    worker.join()
    assert recalled == [True]
    assert [(record.tier, record.access_count) for record in memory.records()] == [("short_term", 1)]
