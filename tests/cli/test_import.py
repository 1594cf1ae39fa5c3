"""From a file to the store, by the command and from Python. How files are read is tested apart."""

import io
import json
import sys
import tracemalloc

import pytest
from langgraph.store.memory import InMemoryStore

from langchain_tiered_memory.store import TieredMemoryStore
from tests.cli.exports import MAY_2, chatgpt_chat
from tests.support import ReadsNothing, bag_of_words, texts
from tiered_memory import InvalidInputError, MemoryRefusedError, importing

CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": "Sure?"},
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": "Done."},
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "memories.txt"


def test_a_csv_goes_to_its_scopes_and_again_adds_nothing(cli, file):
    file.write_text(
        "text,scope,tier\nLikes tea,alice,\nLikes tea,bob,\nWent skiing,bob,episodic\nHm,bob,working\n"
    )
    for _ in range(2):
        assert "1 memory will not be kept" in cli("import", file).err
    stored = {
        (memory["scope"], memory["text"], memory["tier"]) for memory in cli.json("list", "--all-scopes")
    }
    assert len(cli.json("list", "--all-scopes")) == 3
    assert stored == {
        ("alice", "Likes tea", "semantic"),
        ("bob", "Likes tea", "semantic"),
        ("bob", "Went skiing", "episodic"),
    }


def test_a_bad_row_is_reported_before_the_store_is_touched(cli, file):
    assert "Cannot read" in cli.error("import", file)
    file.write_text('text,importance\n"Two\nlines",0.5\n\nBad,high\n')
    assert "line 5: importance 'high'" in cli.error("import", file)
    assert not cli.store.exists()


def test_a_chat_becomes_its_session_s_history_once(cli, file, open_memory):
    file.write_text(json.dumps(CHAT))
    for _ in range(2):
        assert cli.json("import", file, "-s", "alice") == {"imported": 4}
    turns = cli.json("list", "-s", "alice")
    assert [turn["tier"] for turn in turns] == ["episodic"] * 4
    assert (
        open_memory(cli.store).conversation(scope="alice", session=turns[0]["session"]).history() == CHAT[1:]
    )


def test_a_chat_that_has_grown_adds_only_its_new_turns_to_a_named_session(cli, file):
    for messages in (CHAT[:3], CHAT):
        file.write_text(json.dumps(messages))
        cli("import", file, "--session", "s1")
    assert cli.texts("list") == ["yes", "Sure?", "yes", "Done."]


def test_an_export_comes_back_whole_however_it_travelled(cli, file, tmp_path, monkeypatch):
    for text in ("Lives in Zürich", "Lives in 東京\u2028now"):
        cli("remember", text, "-s", "alice", "--id", "home")
    assert cli.json("export", file, "-s", "alice") == {"exported": 1}
    export = cli("export", "--all-scopes").out
    assert export == file.read_text(encoding="utf-8")
    redirected = tmp_path / "from-powershell.jsonl"
    redirected.write_text(export, encoding="utf-16", newline="\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(export.encode())))
    for namespace, source in enumerate([file, redirected, "-"]):
        assert cli.json("import", source, "--namespace", namespace) == {"imported": 1}
        assert cli("export", "--all-scopes", "--namespace", namespace).out == export
    assert cli.json("import", file, "-s", "alice") == {"imported": 0}
    assert "keeps its own scopes" in cli.error("import", file, "-s", "bob")
    assert "keeps its own tiers" in cli.error("import", file, "--tier", "episodic")
    file.write_text(export + export[:40], encoding="utf-8")
    assert "line 2" in cli.error("import", file, "--namespace", "broken")
    assert cli.json("stats", "--namespace", "broken") == {}


def test_an_export_is_not_poured_into_a_terminal(cli, as_terminal):
    as_terminal()
    assert "Name a file" in cli.error("export")


def test_python_imports_a_path_or_an_open_file_and_keeps_it(open_memory, file):
    memory = open_memory()
    file.write_text("text,remark\nLikes tea,\n")
    with pytest.warns(UserWarning, match="Left out the columns remark") as caught:
        assert memory.import_file(file, scope="al") == 1
    assert caught[0].filename == __file__
    stream = io.BytesIO(json.dumps(CHAT).encode())
    assert memory.import_file(stream, scope="al") == 4 and not stream.closed
    assert [record.tier for record in memory.records(scope="al")] == ["semantic"] + ["episodic"] * 4
    for bad, named in [
        ({"scope": ""}, "scope"),
        ({"date_order": "ymd"}, "date_order"),
        ({"tier": "x"}, "tier"),
    ]:
        with pytest.raises(InvalidInputError, match=named):
            memory.import_file(file, **bad)
    with pytest.raises(InvalidInputError, match='"rb"'):
        memory.import_file(io.StringIO("text"))


def test_the_last_row_is_checked_and_screened_before_the_first_is_stored(open_memory, file, monkeypatch):
    monkeypatch.setattr(importing, "_BATCH", 2)
    memory = open_memory(before_write=lambda note: None if "secret" in note.text else note.text + "!")
    rows = "text,importance\nA,\nB,\nC,\n"
    for last, error in [("D,high", InvalidInputError), ("A secret,", MemoryRefusedError)]:
        file.write_text(rows + last)
        with pytest.raises(error, match="line 5"):
            memory.import_file(file)
        assert memory.stats() == {}
    file.write_text(rows)
    assert memory.import_file(file) == 3 and texts(memory.records()) == ["A!", "B!", "C!"]


def test_a_newer_export_embeds_only_its_new_turns_and_keeps_corrections(open_memory, file):
    embedded = []
    memory = open_memory(
        embedder=lambda batch: embedded.extend(batch) or bag_of_words(batch), reader=ReadsNothing()
    )
    file.write_text(json.dumps([chatgpt_chat("c1", "Tea?", "Green")]))
    memory.import_file(file)
    memory.update(next(memory.records()).id, text="Coffee?")
    embedded.clear()
    file.write_text(json.dumps([chatgpt_chat("c1", "Tea?", "Green", "Jazz?", "Bebop")]))
    assert memory.import_file(file) == 4
    assert sorted(texts(memory.records())) == ["Bebop", "Coffee?", "Green", "Jazz?"]
    assert "Bebop" in " ".join(embedded) and "Green" not in " ".join(embedded)


def test_checking_a_large_export_holds_little_of_it(file, monkeypatch):
    monkeypatch.setattr(importing, "_IN_RAM", 2**14)
    monkeypatch.setattr(importing.objects, "_CHUNK", 2**14)
    file.write_text(json.dumps([chatgpt_chat(f"c{n}", "Long? " * 3_000, "Yes") for n in range(150)]))
    tracemalloc.start()
    try:
        with importing.checked(file, importing.Reading(encoding="utf-8")) as found:
            assert found.count == 300 and tracemalloc.get_traced_memory()[1] < file.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_a_terminal_sees_progress(cli, file, as_terminal):
    file.write_text(json.dumps(CHAT))
    assert "Checking" not in cli("import", file).err
    as_terminal(sys.stderr)
    shown = cli("import", file).err
    assert "Checking: 100%" in shown and "Importing: 100%" in shown


def test_after_a_chatgpt_export_the_profile_shows_the_person(cli, file, monkeypatch):
    monkeypatch.delenv("TIERED_MEMORY_EMBEDDER")
    chats = [  # newest first, as in a real export
        chatgpt_chat("c3", "Please forget what I said about peanuts.", "Done.", at=MAY_2 + 200_000),
        chatgpt_chat(
            "c2", "How long do I boil an egg?", "I am allergic to nothing, so: 7 minutes.", at=MAY_2 + 100_000
        ),
        chatgpt_chat("c1", "I'm allergic to peanuts. What can I put in a satay sauce?", "Sunflower seeds."),
    ]
    file.write_text(json.dumps(chats))
    cli("import", file, "-s", "me")
    assert cli.texts("profile", "-s", "me") == ["I'm allergic to peanuts."]
    assert not any(turn["withheld"] for turn in cli.json("list", "-s", "me"))


def test_a_langgraph_store_s_items_come_back_through_ours(open_memory, file):
    theirs, memory = InMemoryStore(), open_memory(clock=None)
    theirs.put(("memories", "al"), "drink", {"kind": "Memory", "content": {"content": "Likes green tea"}})
    theirs.put(("settings", "al"), "theme", {"dark": True, "sizes": [1, 2.5, None]})
    items = [item.dict() for item in theirs.search(())]
    file.write_text(json.dumps(items))
    ours = TieredMemoryStore(memory)
    assert memory.import_file(file) == 2
    assert [ours.get(item.namespace, item.key) for item in theirs.search(())] == theirs.search(())
    ours.put(("settings", "al"), "theme", {"dark": False})
    assert memory.import_file(file) == 2 and ours.get(("settings", "al"), "theme").value == {"dark": False}
    with pytest.raises(InvalidInputError, match=r"item 2: the namespace .* Drop --scope"):
        memory.import_file(file, scope="al")
    file.write_text(json.dumps({"items": items[:1]}))
    memory.import_file(file, scope="al")
    assert texts(memory.recall("green tea", scope="al")) == ["Likes green tea"]
    file.write_text(json.dumps([items[0] | {"namespace": ["a.b"]}]))
    with pytest.raises(InvalidInputError, match="item 1: namespace"):
        memory.import_file(file)
