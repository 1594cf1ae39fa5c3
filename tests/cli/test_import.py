"""The command, from a file to the store. How files are read is in test_formats.py."""

import io
import json
import sys

import pytest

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
