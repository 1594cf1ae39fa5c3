import io
import json
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import bag_of_words, files_holding, run_python
from tiered_memory import TieredMemory
from tiered_memory.cli import main
from tiered_memory.cli.terminal import _reason
from tiered_memory.recall.match import SIGNALS

TEA, JAZZ, STEAK = "Alice drinks green tea", "Alice plays jazz piano", "Bob eats rare steak"
HOSTILE = "[bold red]tea[/] :smile: \x1b[2J\x9b31m \u202eevil\r\nrow\x07"


def wider(texts):
    return bag_of_words(texts, size=192)


@pytest.fixture
def filled(cli, open_memory):
    with open_memory(cli.store, default_tier="semantic", clock=None) as memory:
        memory.remember(
            TEA, scope="alice", id="drink", at="2025-01-10", metadata={"topic": "food", "cups": 3}
        )
        memory.remember(JAZZ, scope="alice", tier="episodic", at="2025-03-10", session="s1")
        memory.remember(STEAK, scope="bob")
    return cli


def test_a_fact_is_kept_and_recalled_by_the_default_model(cli, monkeypatch):
    monkeypatch.delenv("TIERED_MEMORY_EMBEDDER")
    assert "in semantic" in cli("remember", "User is allergic to shellfish.", "--scope", "alice").out
    assert "shellfish" in cli("recall", "any dietary restrictions?", "--scope", "alice").out
    assert cli.json("recall", "any dietary restrictions?", "--scope", "bob") == []


def test_remember_takes_every_field(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Two\nlines\n"))
    options = "-s al -t Short-Term --id x --importance 0.7 --speaker Al --session s --ttl 90m"
    metadata = ["--metadata", "n=1", "--metadata", "zip=007", "--metadata", '{"a": [true]}']
    record = cli.json("remember", "-", *options.split(), "--at", "31 May 2025", *metadata)
    expected = dict(text="Two\nlines", scope="al", tier="short_term", id="x", importance=0.7, speaker="Al")
    assert record.items() >= {**expected, "session": "s", "at": "2025-05-31T00:00:00+00:00"}.items()
    assert record["metadata"] == {"n": 1, "zip": "007", "a": [True]}
    lifetime = datetime.fromisoformat(record["expires_at"]) - datetime.fromisoformat(record["created_at"])
    assert lifetime == timedelta(minutes=90)
    assert cli.json("remember", "Always", "--pinned")["pinned"]
    assert "ends with this command" in cli("remember", "Scratch", "--tier", "working").err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([" "], "text"),
        (["x", "--tier", "forever"], "semantic"),
        (["x", "--importance", "7"], "importance"),
        (["x", "--ttl", "soon"], "30d"),
        (["x", "--at", "01/02/2025"], "day or the month"),
        (["x", "--metadata", "topic"], "KEY=VALUE"),
        (["x", "--scope", ""], "scope"),
        (["x", "--colour"], "--colour"),
        (["x", "--embedder", "no_such_module:embed"], "no_such_module"),
        ([], "TEXT"),
    ],
)
def test_a_bad_argument_is_one_line_and_creates_nothing(cli, arguments, named):
    assert named in cli.error("remember", *arguments)
    assert not cli.store.exists()


@pytest.mark.parametrize(
    "command",
    [
        "recall tea",
        "list",
        "history x",
        "forget x",
        "clear -y",
        "stats",
        "consolidate",
        "compact",
        "export",
        "reembed",
    ],
)
def test_a_mistyped_folder_is_an_error(cli, command):
    assert "There is no store" in cli.error(*command.split())
    assert not cli.store.exists()


def test_recall_and_list_take_the_same_filters(filled):
    cases = {
        "--tier episodic": [JAZZ],
        "--session s1": [JAZZ],
        "--where cups=3 --where topic=food": [TEA],
        "--since 2025-02-01": [JAZZ],
        "--until 2025-02-01": [TEA],
    }
    for options, expected in cases.items():
        assert filled.texts("list", "-s", "alice", *options.split()) == expected
        assert filled.texts("recall", "Alice", "-s", "alice", "--threshold", -1, *options.split()) == expected
    assert filled.texts("list", "-s", "alice", "-n", 1) == [JAZZ]
    assert filled.texts("recall", "green tea", "-s", "alice", "--threshold", -1, "-k", 1) == [TEA]


def test_no_scope_never_means_every_scope(filled):
    assert filled.json("list") == filled.json("recall", TEA) == []
    assert "alice, bob" in filled("recall", TEA).err
    assert "'alcie' is empty" in filled("list", "-s", "alcie").err
    assert "--all-scopes" in filled.error("clear", "--yes")
    assert "--all-scopes" in filled.error("export")
    assert "not both" in filled.error("clear", "--yes", "--all-scopes", "-s", "bob")
    assert filled.texts("list", "--all-scopes") == [TEA, JAZZ, STEAK]
    assert filled.json("list", "--all-scopes", "--namespace", "other") == []


def test_a_budget_prints_the_block_that_a_prompt_would_get(filled):
    block = filled.json("recall", TEA, "-s", "alice", "--budget", 60)
    assert 0 < block["tokens"] <= block["budget"] == 60 and block["hits"][0]["text"] == TEA
    _, out, err = filled("recall", TEA, "-s", "alice", "--budget", 60)
    assert out == block["text"] + "\n" and f"{block['tokens']} of 60 tokens" in err
    assert filled.json("recall", TEA, "-s", "alice", "--budget", 0)["text"] == ""


def test_explain_shares_the_score_among_the_signals(filled):
    out = filled("recall", "green tea", "-s", "alice", "--explain", "-k", 1).out
    shares = {signal: int(share) for signal, share in re.findall(r"^ +(\w+) +(\d+)% ", out, re.MULTILINE)}
    assert TEA in out and "id drink" in out and "similarity 0.7" in out
    assert {"meaning", "words"} <= set(shares) and sum(shares.values()) == pytest.approx(100, abs=4)


def test_explain_says_what_each_signal_means(cli, open_memory):
    with open_memory(cli.store) as memory:
        memory.remember(TEA, tier="semantic")
        [hit] = memory.recall(TEA)
    assert _reason("newer", hit) == "the newer value of a fact that is shown"
    assert all(_reason(signal, hit) for signal in (*SIGNALS, "instruction"))


def test_history_and_as_of_show_earlier_values(filled):
    filled("remember", "Alice drinks black coffee", "-s", "alice", "--id", "drink")
    assert filled.texts("history", "drink", "-s", "alice") == [TEA, "Alice drinks black coffee"]
    assert re.search(r"2 \(current\).*coffee.*\n1\t.*tea", filled("history", "drink", "-s", "alice").out)
    assert filled.texts("recall", "Alice drinks", "-s", "alice", "--as-of", "2025-02-01") == [TEA]
    assert "no memory with the id 'drink'" in filled.error("history", "drink", "-s", "bob")


def test_forget_takes_the_short_id_that_a_terminal_shows(filled, as_terminal):
    as_terminal()
    short_id = re.search(r"[0-9a-f]{8}\b", filled("list", "-s", "alice").out)[0]
    assert "no memory" in filled.error("forget", short_id, "-s", "bob")
    assert "no memory" in filled.error("forget", short_id, "typo", "-s", "alice")
    assert filled.json("forget", short_id, "-s", "alice") == {"deleted": 1}
    assert filled.texts("list", "-s", "alice") == [TEA]


def test_a_short_id_that_two_memories_share_is_refused(cli):
    for end in "01":
        cli("remember", TEA, "--id", "a" * 31 + end)
    assert "Several ids" in cli.error("forget", "a" * 8)


def test_clear_deletes_only_once_confirmed(filled, monkeypatch, as_terminal):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert "--yes" in filled.error("clear", "-s", "alice")
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nyes\n"))
    as_terminal(sys.stdin)
    declined = filled.run("clear", "-s", "alice")
    assert declined.status == 1 and "delete 2 memories from the scope 'alice'" in declined.err
    assert filled.json("clear", "-s", "alice", "--tier", "episodic") == {"deleted": 1}
    assert filled.texts("list", "--all-scopes") == [TEA, STEAK]
    assert filled.json("clear", "--all-scopes", "-y") == {"deleted": 2}


def test_stats_counts_by_scope_and_tier(filled):
    filled("remember", "Nobody's")
    counts = filled.json("stats")
    assert {scope: sum(tiers.values()) for scope, tiers in counts.items()} == {"": 1, "alice": 2, "bob": 1}
    assert filled("stats", "-s", "alice").out.splitlines()[1:] == ["alice\t0\t0\t1\t1\t0\t2"]


def test_consolidate_reports_what_expired(cli, open_memory):
    with open_memory(cli.store) as memory:  # on a clock that is long past
        memory.remember(TEA, scope="alice", tier="short_term", id="old")
    (move,) = cli.json("consolidate")["expired"]
    assert move == {"id": "old", "scope": "alice", "source": "short_term", "target": None}
    assert cli("consolidate").out == "0 promoted, 0 expired, 0 evicted\n"


def test_compact_removes_forgotten_text_from_the_disk(filled, as_terminal):
    filled("forget", "drink", "-s", "alice")
    as_terminal(sys.stderr)
    _, out, err = filled("compact", "--json")
    assert json.loads(out) == {"compacted": True} and "Compacting" in err
    stored = b"".join(path.read_bytes() for path in filled.store.rglob("*") if path.is_file())
    assert JAZZ.encode() in stored and TEA.encode() not in stored


def test_reembed_moves_the_store_to_another_model(filled, monkeypatch):
    other = ["--embedder", f"{__name__}:wider"]
    assert "tiered-memory reembed STORE --embedder NAME" in filled.error("recall", TEA, "-s", "alice", *other)
    assert filled.json("reembed", *other)["embedded"] == 3
    assert filled.texts("recall", TEA, "-s", "alice", "-k", 1, *other) == [TEA]
    monkeypatch.delenv("TIERED_MEMORY_EMBEDDER")
    assert "--embedder" in filled.error("reembed")


@pytest.mark.parametrize("terminal", [False, True])
def test_stored_text_cannot_act_on_the_terminal(cli, as_terminal, terminal):
    cli("remember", HOSTILE, "--id", HOSTILE, "-s", HOSTILE, "--speaker", HOSTILE, "--session", HOSTILE)
    if terminal:
        as_terminal()
    recall = ["recall", HOSTILE]
    for command in (
        ["list"],
        ["stats"],
        ["history", HOSTILE],
        recall,
        [*recall, "--explain"],
        [*recall, "--budget", 200],
    ):
        out = re.sub(r"\x1b\[[012]m", "", cli(*command, "-s", HOSTILE).out)  # our own bold and dim
        assert "red]tea[/]" in out and ":smile:" in out and r"\x1b[2J" in out
        assert not set(out) & set("\x1b\x9b\u202e\r\x07")
    assert "\x1b" not in cli("list").err
    assert cli("list", "-s", HOSTILE, "--json").out.isascii()
    assert cli.texts("list", "-s", HOSTILE) == [HOSTILE]


def test_a_terminal_gets_a_bounded_table_and_a_pipe_gets_every_row(cli, open_memory, as_terminal):
    with open_memory(cli.store) as memory:
        memory.remember([f"Fact {n}" for n in range(230)], tier="semantic", at=datetime.now(UTC))
    assert cli("list").out.count("Fact") == 230
    as_terminal()
    out = cli("list").out
    assert out.count("Fact") == 200 and "230 memories" in out and "--json" in out


def test_a_bug_is_one_line_unless_its_traceback_is_asked_for(filled, monkeypatch):
    monkeypatch.setattr(TieredMemory, "stats", lambda *_, **__: 1 / 0)
    status, _, err = filled.run("stats")
    assert status == 1 and err.count("\n") == 1 and "ZeroDivisionError" in err
    monkeypatch.setenv("TIERED_MEMORY_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        filled.run("stats")


def test_the_version_is_shown(capsys):
    assert main(["--version"]) == 0
    assert re.fullmatch(r"tiered-memory \d+\.\d+\S*\n", capsys.readouterr().out)


def test_help_imports_nothing_slow():
    code = """
        import sys
        from tiered_memory.cli import main
        assert main([]) == main(["recall", "--help"]) == 0
        print(sorted({"chromadb", "numpy", "mcp", "rich", "tiered_memory.records"} & set(sys.modules)))
    """
    result = run_python(code, prelude=False)
    assert "--explain" in result.stdout and result.stdout.endswith("[]\n"), result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_piped_text_is_read_as_typed_under_a_windows_code_page(cli, monkeypatch, encoding):
    piped = io.BytesIO("Zoë likes\r\ncafés\r\n".encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped, "cp1252"))
    assert cli.json("remember", "-")["text"] == "Zoë likes\ncafés"


def test_where_takes_comparisons_and_operators(cli, open_memory):
    with open_memory(cli.store, default_tier="semantic") as memory:
        memory.remember([{"text": f"Cafe {n}", "metadata": {"stars": n}} for n in (3, 4, 5)] + ["Cafe 0"])
    cases = {
        ("stars>=4",): "45",
        ("stars > 3", "stars<5"): "4",
        ("stars!=4",): "35",
        ('{"stars": {"$in": [3, 5]}}',): "35",
        ('stars={"$lte": 3}',): "3",
    }
    for conditions, stars in cases.items():
        options = [part for condition in conditions for part in ("--where", condition)]
        assert cli.texts("list", *options) == [f"Cafe {n}" for n in stars]
    assert "$over" in cli.error("clear", "-y", "--where", '{"stars": {"$over": 3}}')
    assert cli.json("clear", "-y", "--where", "stars!=4") == {"deleted": 2}


def test_a_recall_in_an_empty_scope_says_so(filled):
    for more in ([], ["--explain"], ["--budget", 100]):
        assert "The scope 'carol' is empty" in filled("recall", TEA, "-s", "carol", *more).err


def test_the_profile_lists_facts_whose_ids_forget_takes(cli, open_memory, as_terminal, monkeypatch):
    monkeypatch.delenv("TIERED_MEMORY_EMBEDDER")
    with open_memory(cli.store, embedder=None, clock=None) as memory:
        memory.conversation(scope="al").record("I'm allergic to shellfish. What is a good soup?", "Leek.")
    assert cli.texts("profile", "-s", "al") == ["I'm allergic to shellfish."]
    as_terminal()
    shown = re.search(r"[0-9a-f]{8}[\w:.#-]*", cli("profile", "-s", "al").out)
    cli("forget", shown[0], "-s", "al")
    assert "shellfish" not in cli("list", "-s", "al", "--json").out


def test_forgetting_a_topic_shows_what_would_go_and_asks(cli, open_memory, as_terminal, monkeypatch):
    monkeypatch.delenv("TIERED_MEMORY_EMBEDDER")
    exchange = ["I take sertraline, a medication for anxiety.", "Take it at the same time each day."]
    with open_memory(cli.store, embedder=None, clock=None) as memory:
        memory.conversation(scope="al").record(*exchange)
        memory.remember(JAZZ, scope="al", tier="semantic")
    command = ["forget-about", "my medication", "-s", "al"]
    assert cli.texts(*command, "--dry-run", "--yes") == exchange
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    assert "--yes" in cli.run(*command).err
    as_terminal(sys.stdin)
    declined = cli.run(*command)
    assert declined.status == 1 and "sertraline" in declined.err and len(cli.json("list", "-s", "al")) == 3
    assert cli.texts(*command) == exchange and cli.texts("list", "-s", "al") == [JAZZ]


def test_a_withheld_turn_is_marked_in_a_listing(cli, open_memory):
    with open_memory(cli.store, clock=None) as memory:
        memory.update(memory.remember(TEA, tier="episodic", speaker="user").id, withheld=True)
    assert "episodic, withheld" in cli("list").out


def test_erase_asks_first_and_then_leaves_no_byte(cli, folder):
    cli("remember", "swordfish", "--scope", "ana")
    cli("remember", "swordfish too", "--scope", "langgraph:notes.ana")
    erase = "erase", "--scope", "ana", "--items", "notes.ana"
    assert "--yes" in cli.error(*erase) and "--scope" in cli.error("erase", "--yes")
    assert "default tenant" in cli.error(*erase, "--yes", "--database", "other")
    assert cli.json(*erase, "--yes") == {"deleted": 2, "bytes_erased": True, "other_items": []}
    assert files_holding(folder, "swordfish") == []


def test_a_backup_holds_every_namespace_and_restores_each(cli, tmp_path):
    places = [[], ["--namespace", "acme"], ["--namespace", "other"]]
    for number, place in enumerate(places):
        cli("remember", f"note {number}", "--scope", "ana", *place)
    assert cli.json("export", tmp_path / "one", "--all-scopes", *places[1]) == {"exported": 1}
    assert cli.json("export", tmp_path / "all", "--all-scopes") == {"exported": 3}
    cli.store = tmp_path / "copy"
    assert "namespace of its own" in cli.error("import", tmp_path / "all", *places[1])
    assert cli.json("import", tmp_path / "all") == {"imported": 3}
    assert [cli.texts("list", "--all", *place) for place in places] == [["note 0"], ["note 1"], ["note 2"]]
