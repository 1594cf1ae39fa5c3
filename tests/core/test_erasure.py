import io
import re
from datetime import timedelta

import chromadb
import numpy as np
import pytest

from tests.support import files_holding, texts
from tiered_memory import ALL_SCOPES, Erasure, InvalidInputError, Settings, StorageError
from tiered_memory.items import Items, Put


def all_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def roughly(vector):
    """A pattern for the vector's bytes. Chroma rounds it, so only the high half of each number must match."""
    return b"".join(b".." + re.escape(number.tobytes()[2:]) for number in np.array(vector, "<f4"))


def test_a_forgotten_memory_is_gone_from_every_read(memory, reopen):
    memory.remember(["PIN is 1111", "PIN is 2222. " + "More about it. " * 300], id="pin", scope="ana")
    memory.remember("Lives in Porto", scope="ana")
    assert len(memory.recall("PIN", scope="ana", threshold=-1)) == 2
    assert memory.forget(["pin", "pin", "missing"], scope="ana") == 1
    for _ in ("before a restart", "after"):
        assert texts(memory.recall("PIN 1111 2222", scope="ana", threshold=-1)) == ["Lives in Porto"]
        assert memory.history("pin", scope="ana") == []
        assert texts(memory.records(scope="ana")) == ["Lives in Porto"]
        memory.export_jsonl(export := io.StringIO(), scope="ana")
        assert "PIN" not in export.getvalue()
        memory.close()
        memory = reopen()


def test_clear_takes_filters(memory):
    items = [
        {"text": "by tier", "tier": "working"},
        {"text": "by session", "session": "s"},
        {"text": "by metadata", "metadata": {"topic": "x"}},
        {"text": "by time", "at": "2020-01-01"},
        {"text": "kept scratch", "tier": "short_term"},
    ]
    memory.remember(items, scope="ana")
    filters = [{"tier": "working"}, {"session": "s"}, {"where": {"topic": "x"}}, {"until": "2021-01-01"}]
    assert [memory.clear(scope="ana", **filter) for filter in filters] == [1, 1, 1, 1]
    assert texts(memory.records(scope="ana")) == ["kept scratch"]


def test_clearing_a_session_keeps_the_scratch_of_others(memory):
    memory.remember([{"text": session, "session": session} for session in "ab"], scope="ana", tier="working")
    memory.clear(scope="ana", session="a")
    assert texts(memory.records(scope="ana")) == ["b"]


def test_a_clear_that_matches_nothing_changes_nothing(memory, reopen):
    other = reopen()
    other.remember("scratch", scope="ana", tier="working")
    (chat := other.conversation(scope="ana", remember=False)).record("hello", "hi")
    assert memory.clear(scope="ana", where={"topic": "none"}) == memory.clear("procedural", scope="ana") == 0
    assert (texts(other.records(scope="ana")), len(chat.history())) == (["scratch"], 2)


def test_more_than_a_batch_is_stored_read_and_cleared(open_memory, folder):
    memory = open_memory(folder)
    memory.remember([f"n{n}" for n in range(900)], tier="semantic")
    memory.close()
    memory = open_memory(folder)
    assert texts(memory.records()) == [f"n{n}" for n in range(900)]
    assert memory.clear() == 900
    memory.close()
    assert open_memory(folder).stats() == {}


@pytest.mark.parametrize("shards", [2, None])
def test_compact_leaves_no_byte_of_what_was_erased(open_memory, folder, clock, shards):
    memory = open_memory(folder, default_tier="semantic", settings=Settings(shards=shards))
    secrets = {
        "flushed": "жзхщ passport",
        "old value": "ыфюэ address",
        "expired": "ъьёц code",
        "cleared": "ψξζω card",
    }
    memory.remember(
        secrets["flushed"], id="a", scope="ana", metadata={"tag": "metasecret"}, session="sessionsecret"
    )
    memory.remember([f"filler {n}" for n in range(600)], scope="ana")  # so that Chroma flushes its index
    memory.remember([secrets["old value"], "moved"], id="b", scope="ana")
    memory.remember(secrets["expired"], scope="ana", ttl=timedelta(hours=1))
    with open_memory(folder, namespace="other") as other:
        other.remember(secrets["expired"], ttl=timedelta(hours=1))
    memory.remember(secrets["cleared"], scope="ben@example.com")
    embedded = [
        memory.get("a", scope="ana", embedding=True),
        *memory.records(scope="ben@example.com", embedding=True),
    ]
    traces = [
        *(secret.encode() for secret in secrets.values()),
        *(secret[1:4].encode() for secret in secrets.values()),  # as the full-text index splits them
        *(roughly(record.embedding) for record in embedded),
        *(b"metasecret", b"sessionsecret", b"ben@example.com"),
    ]
    memory.forget(["a", "b"], scope="ana")
    memory.clear(scope="ben@example.com")
    clock.advance(hours=2)
    before = all_bytes(folder)
    assert [trace for trace in traces if not re.search(trace, before, re.DOTALL)] == []

    memory.compact()

    after = all_bytes(folder)
    assert [trace for trace in traces if re.search(trace, after, re.DOTALL)] == []
    memory.remember("written after", scope="ana")
    memory.close()
    memory = open_memory(folder)
    assert len(list(memory.records(scope="ana"))) == 601
    assert texts(memory.recall("filler 599", scope="ana", k=1)) == ["filler 599"]


def test_what_is_written_after_a_compact_holds_none_of_the_processs_ram(open_memory, folder):
    memory = open_memory(folder, default_tier="semantic")
    memory.forget(memory.remember("swordfish").id)
    memory.compact()
    for scope in range(10):
        freed = [b"swordfish" * size for size in range(1_000, 30_000, 300)]
        del freed
        memory.remember("A note", scope=scope)
    assert b"swordfish" not in all_bytes(folder)
    memory.close()
    assert len(open_memory(folder).scopes()) == 10
    assert b"swordfish" not in all_bytes(folder)


def test_a_flushed_index_holds_real_lengths_and_not_stray_ram(open_memory, folder):
    with open_memory(folder) as memory:
        for batch in range(3):
            memory.remember([f"note {batch} {n}" for n in range(500)], tier="semantic")
    lengths = max((np.fromfile(file, np.float32) for file in folder.rglob("length.bin")), key=len)
    assert len(lengths) >= 1_400
    assert lengths == pytest.approx(1, abs=1e-4)


def test_compact_spares_the_users_own_files_and_collections(open_memory, folder):
    with chromadb.PersistentClient(folder) as client:
        own = client.create_collection("tiered-memory.mine", embedding_function=None)
        own.add(
            [str(n) for n in range(1_100)], np.arange(2_200.0).reshape(-1, 2), documents=["my text"] * 1_100
        )
    stray = folder / "0b7e1f4e-5a0c-4d3c-9f6d-1c2b3a4d5e6f" / "notes.txt"
    stray.parent.mkdir()
    stray.write_text("mine")

    with open_memory(folder) as memory:
        memory.remember("A note", tier="semantic")
        memory.compact()

    assert stray.read_text() == "mine"
    with chromadb.PersistentClient(folder) as client:
        own = client.get_collection("tiered-memory.mine", embedding_function=None)
        own.add(["new"], [[0.0, 0.0]])
        assert own.count() == 1_101
        assert own.get(["1099"], include=["embeddings"])["embeddings"].tolist() == [[2198, 2199]]
        assert len(own.get(where_document={"$contains": "my text"})["ids"]) == 1_100


def test_compact_says_that_it_cannot_reach_a_servers_files(open_memory, server):
    with pytest.raises(StorageError, match="Stop the server"):
        open_memory(server.url).compact()


def test_erase_takes_a_users_memories_items_and_bytes_and_names_what_it_left(open_memory, folder):
    memory, name = open_memory(folder, settings=Settings(shards=2)), "ana@x.org"
    memory.remember([{"text": "swordfish", "scope": name}, {"text": "kept", "scope": "ben"}])
    taken = [("notes", "ana@x_org"), ("notes", "ana@x_org", "old")]
    spared = [("files", "user_ana@x_org"), ("notes", "ben"), ("notes", "diana@x_org")]
    (items := Items(memory._engine)).put(
        Put(namespace, "key", {"text": "swordfish" if namespace in taken else "kept"})
        for namespace in taken + spared
    )
    erasure = memory.erase(scope=name, items=taken[0])
    assert erasure == Erasure(3, True, spared[:1]) and "files.user_ana@x_org" in str(erasure)
    assert (items.namespaces(), texts(memory.records(scope="ben"))) == (spared, ["kept"])
    assert files_holding(folder, "swordfish") == files_holding(folder, name) == []


@pytest.mark.parametrize(
    "given",
    [
        {"scope": None},
        {},
        {"scope": ALL_SCOPES},
        *({"scope": "ana", "items": bad} for bad in ("notes", ["notes", "ana"], [()], [("a.b",)], None)),
    ],
    ids=str,
)
def test_erase_refuses_what_could_take_too_much(open_memory, given):
    memory = open_memory()
    memory.remember([{"text": "unscoped"}, {"text": "hers", "scope": "ana"}])
    with pytest.raises(InvalidInputError):
        memory.erase(**given)
    assert len(list(memory.records(scope=ALL_SCOPES))) == 2


def test_erase_says_when_it_cannot_reach_the_bytes(open_memory, server):
    (memory := open_memory(server.url, namespace="erase")).remember("swordfish", scope="ana")
    erasure = memory.erase(scope="ana")
    assert (erasure, memory.stats()) == (Erasure(1, False, []), {})
    assert "could not be reached" in str(erasure)


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_store_and_an_export_are_for_their_owner_only(open_memory, folder, exists):
    if exists:
        folder.mkdir(0o755)
    (memory := open_memory(folder)).remember("swordfish")
    memory.export_jsonl(export := folder.with_name("export.jsonl"))
    private = [export, *(path for path in folder.iterdir() if path.is_dir() or path.stat().st_size)]
    assert [path.name for path in private + [folder] * (not exists) if path.stat().st_mode & 0o077] == []
