import gc
import shutil

import chromadb
import pytest

from tests.support import run_python, texts
from tiered_memory import Settings, StorageError, StoreLockedError, TieredMemory


def test_importing_loads_no_model_framework_or_connection():
    code = """
        import sys
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
        from tiered_memory import *
        TieredMemory().close()
        print(sorted({"onnxruntime", "tokenizers", "langchain_core", "llama_index"} & set(sys.modules)))
    """
    assert run_python(code, prelude=False).stdout == "[]\n"


def test_stores_in_ram_are_apart_and_leave_the_users_client_alone(open_memory):
    open_memory().remember("A note", tier="semantic")
    assert open_memory().stats() == {}
    assert "tiered-memory" not in [
        collection.name for collection in chromadb.EphemeralClient().list_collections()
    ]


def test_objects_on_one_folder_see_each_others_writes_under_any_spelling(open_memory, folder, tmp_path):
    first = open_memory(folder, default_tier="semantic")
    (tmp_path / "link").symlink_to(folder)
    second = open_memory(f"{tmp_path}/link/../memory/", default_tier="semantic")
    assert second.recall("tea") == []
    first.remember("green tea", id=1)
    assert texts(second.recall("tea")) == ["green tea"]
    first.close()
    assert second.forget(1) == 1


def test_clearing_through_one_object_voids_the_scratch_of_another(open_memory, folder):
    stale, fresh = open_memory(folder), open_memory(folder)
    stale.remember("vital", scope="ana", importance=0.9)
    fresh.clear(scope="ana")
    stale.close()
    assert fresh.stats() == {}


def test_a_second_process_is_refused_until_the_last_object_closes(open_memory, folder):
    first, second = open_memory(folder), open_memory(folder)
    first.close()
    refusal = run_python("TieredMemory(sys.argv[1])", folder).stderr
    assert "StoreLockedError" in refusal
    assert f"tiered-memory serve {folder}" in refusal
    second.close()
    assert run_python("TieredMemory(sys.argv[1])", folder).returncode == 0


def test_a_folder_deleted_while_open_can_be_opened_afresh(open_memory, folder):
    open_memory(folder).remember("from the first run of the cell", tier="semantic")
    shutil.rmtree(folder)
    memory = open_memory(folder)
    memory.remember("from the second", tier="semantic")
    memory.close()
    assert texts(open_memory(folder).records()) == ["from the second"]


def test_the_users_own_client_is_used_and_left_open(open_memory, folder):
    with chromadb.PersistentClient(folder) as client:
        with open_memory(client) as memory:
            memory.remember("A note", tier="semantic")
            with pytest.raises(StoreLockedError):
                open_memory(folder)
        assert client.count_collections() == 2
    assert texts(open_memory(folder).recall("note")) == ["A note"]


def test_a_store_keeps_the_layout_that_it_was_made_with(open_memory, folder, caplog):
    with open_memory(folder, settings=Settings(shards=None)) as memory:
        memory.remember("A note", scope="ana", tier="semantic")
    assert texts(open_memory(folder, settings=Settings(shards=4)).records(scope="ana")) == ["A note"]
    assert "shards=None" in caplog.text


def test_a_cache_too_small_for_one_scope_changes_no_result(open_memory):
    memory = open_memory(default_tier="semantic", settings=Settings(cache_bytes=1))
    for visit in range(3):
        for scope in "ab":
            memory.remember(f"note {visit}", scope=scope)
            assert memory.recall("note 0", scope=scope, k=1)[0].access_count == visit + 1


def test_without_create_a_mistyped_folder_is_an_error(folder):
    with pytest.raises(StorageError, match="no store"):
        TieredMemory(folder, create=False)
    assert not folder.exists()


@pytest.mark.parametrize("collects", [True, False])
def test_loading_a_scope_leaves_the_garbage_collector_as_it_was(open_memory, folder, collects):
    with open_memory(folder) as memory:
        memory.remember("User drinks tea.")
    try:
        gc.enable() if collects else gc.disable()
        assert open_memory(folder).recall("tea")
        assert gc.isenabled() == collects
    finally:
        gc.enable()
