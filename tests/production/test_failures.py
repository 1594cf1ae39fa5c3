import os
import shutil
import subprocess

import numpy as np
import pytest
from chromadb.api.models.Collection import Collection

from tests.support import bag_of_words, run_python, texts
from tiered_memory import ALL_SCOPES, ModelError, StorageError


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_writes_and_harms_nothing(small_disk, open_memory):
    memory = open_memory(small_disk / "memory", default_tier="semantic")
    memory.remember("before")
    (ballast := small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    for call in lambda: memory.remember("during"), memory.compact:
        with pytest.raises(StorageError, match=r"disk .* is full"):
            call()
    assert texts(memory.recall("before")) == ["before"]
    ballast.unlink()
    memory.remember("after")
    memory.close()
    assert texts(open_memory(small_disk / "memory").records()) == ["before", "after"]


def test_a_store_that_fills_its_disk_keeps_all_that_it_acknowledged(small_disk, open_memory):
    memory, stored = open_memory(small_disk, default_tier="semantic"), []
    with pytest.raises(StorageError, match="is full"):
        for batch in range(1_000):
            stored += memory.remember([f"fact {batch} {n} {os.urandom(200).hex()}" for n in range(100)])
    memory.close()
    assert stored
    assert list(open_memory(small_disk).records()) == stored


def test_a_write_that_hits_a_quota_is_not_applied_later(open_memory, folder):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        memory, stored = TieredMemory(sys.argv[1], embedder=bag_of_words, default_tier="semantic"), []
        for quota in range(300_000, 1_000_000, 70_000):  # so that writes fail at different stages
            resource.setrlimit(resource.RLIMIT_FSIZE, (quota, -1))
            try:
                while True:
                    stored += memory.remember([os.urandom(100).hex() for _ in range(10)])
            except StorageError:
                resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(*(record.text for record in [*stored, memory.remember("after")]))
    """
    acknowledged = run_python(code, folder).stdout.split()
    assert len(acknowledged) > 10
    assert texts(open_memory(folder).records()) == acknowledged


def test_a_read_only_folder_is_a_clear_error_until_it_is_writable(small_disk, open_memory):
    with open_memory(small_disk) as memory:
        memory.remember("before", tier="semantic")
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    with pytest.raises(StorageError, match="Read-only"):
        open_memory(small_disk)
    subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
    assert texts(open_memory(small_disk).records()) == ["before"]


def test_a_file_is_not_a_folder(open_memory, folder):
    folder.write_text("mine")
    with pytest.raises(StorageError, match="needs a folder"):
        open_memory(folder)
    assert folder.read_text() == "mine"


def test_a_database_that_is_not_chromas_is_left_alone(open_memory, folder):
    folder.mkdir()
    (folder / "chroma.sqlite3").write_text("not a database " * 100)
    with pytest.raises(StorageError, match="not a database"):
        open_memory(folder)
    assert (folder / "chroma.sqlite3").read_text() == "not a database " * 100


@pytest.mark.parametrize(
    "fault",
    [lambda v: 1 / 0, lambda v: v * np.nan, lambda v: v[0], lambda v: v[:, :5], lambda v: None],
    ids=["raises", "NaN", "flat", "shorter", "None"],
)
def test_a_faulty_embedder_harms_nothing_and_the_next_call_works(open_memory, fault):
    faults = []
    memory = open_memory(
        embedder=lambda batch: faults[0](bag_of_words(batch)) if faults else bag_of_words(batch)
    )
    memory.remember("before", tier="semantic")
    faults.append(fault)
    for call in lambda: memory.remember("during", tier="semantic"), lambda: memory.recall("before"):
        with pytest.raises(ModelError, match="embedder"):
            call()
    faults.clear()
    memory.remember("after", tier="semantic")
    assert texts(memory.records()) == ["before", "after"]


def test_a_write_that_fails_partway_stores_whole_scopes_and_lists_them(open_memory, server, monkeypatch):
    def failing(self, **rows):
        if "fact 399" in rows["documents"]:
            raise OSError("quota exceeded")
        add(self, **rows)

    memory, add = open_memory(server.url, namespace="partway"), Collection.add
    facts = [{"text": f"fact {n}", "scope": "ana" if n < 3 else "ben"} for n in range(400)]
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="quota exceeded") as failure:
        patch.setattr(Collection, "add", failing)
        memory.remember(facts, tier="semantic")
    assert len(failure.value.stored_ids) == 3
    assert [record.id for record in memory.records(scope=ALL_SCOPES)] == failure.value.stored_ids
