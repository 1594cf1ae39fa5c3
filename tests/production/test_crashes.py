import shutil
from itertools import count

import pytest
from chromadb.api.models.Collection import Collection

from tests.stress import kills
from tests.support import bag_of_words, files_holding, killed_at_each_write, texts
from tiered_memory import Settings, TieredMemory

FACTS = [f"fact {n}" for n in range(600)]  # enough for Chroma to flush its index


@pytest.fixture(scope="module")
def flushed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flushed")
    with TieredMemory(folder, embedder=bag_of_words, default_tier="semantic") as memory:
        memory.remember(["It goes on and on. " * 200 + "The zebra is at the end.", *FACTS])
    return folder


def test_kills_lose_nothing():
    totals = kills.run(3, most_requests=20)
    assert totals["checked"] > 0
    assert kills.faults(totals) == 0


@pytest.mark.parametrize(
    ("file", "kept"),
    [
        ("index_metadata.pickle", 0),
        ("header.bin", 0),
        ("data_level0.bin", 5_000),
        ("link_lists.bin", 3_000),
    ],
)
def test_a_damaged_index_is_repaired_once_and_logged(flushed, open_memory, folder, caplog, file, kept):
    shutil.copytree(flushed, folder)
    [index] = [path.parent for path in folder.glob("*/index_metadata.pickle")]
    (index / file).write_bytes((index / file).read_bytes()[:kept])
    for repairs in True, False:
        caplog.clear()
        with open_memory(folder) as memory:
            if file == "header.bin":  # once, let compaction be the first to meet the damage
                memory.compact()
            assert texts(memory.records())[1:] == FACTS
            assert texts(memory.recall("fact 7", k=1)) == ["fact 7"]
            assert "zebra" in memory.context("the zebra is at the end").text
        assert bool(caplog.records) == repairs


def test_compaction_killed_at_each_step_loses_nothing(open_memory, folder):
    with open_memory(folder, default_tier="semantic", settings=Settings(shards=1)) as memory:
        memory.remember(["first", "second"], id="kept")
        memory.forget(memory.remember("swordfish").id)
    opening = "memory = TieredMemory(folder, embedder=bag_of_words)"
    copies = killed_at_each_write(folder, opening, "memory.compact()")
    assert len(copies) > 8
    for copy in copies:
        with open_memory(copy) as memory:
            assert (texts(memory.history("kept")), texts(memory.recall("second swordfish"))) == (
                ["first", "second"],
                ["second"],
            )
            memory.compact()
        assert files_holding(copy, "swordfish") == []


def test_a_delete_cut_short_never_brings_back_an_old_value(open_memory, server, monkeypatch):
    def cut_short(self, ids):
        if next(calls):
            raise KeyboardInterrupt
        delete(self, ids)

    memory, delete, calls = open_memory(server.url, namespace="cut"), Collection.delete, count()
    memory.remember([f"version {n}" for n in range(400)], id="v", tier="semantic")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Collection, "delete", cut_short)
        memory.forget("v")
    assert memory.history("v") == []
