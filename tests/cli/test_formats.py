"""Files as people save and type them give the right values, or a message that names the cause."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tiered_memory import InvalidInputError, Note
from tiered_memory.importing import Request, files, read

CSV = """text,scope,importance,at,pinned
"Zoë likes the café, and says ""très bien"".",alice,0.8,2025-05-31,true
Müller wohnt in Köln,bob,,2025-02-01,false
"""
NOTES = [
    Note(
        text='Zoë likes the café, and says "très bien".',
        scope="alice",
        importance=0.8,
        at="2025-05-31",
        pinned=True,
    ),
    Note(text="Müller wohnt in Köln", scope="bob", at="2025-02-01", pinned=False),
]
HEADER, *ROWS = CSV.splitlines(keepends=True)


def delimited(mark):
    return CSV.replace(",", mark).replace(f"café{mark}", "café,")


def from_mem0(text, **fields):
    """With the keys that mem0 2.2 gives."""
    times = {"created_at": "2025-03-04T17:03:40.379379+00:00", "updated_at": None}
    return {"id": f"id-{text}", "memory": text, "hash": "0dff0689", "metadata": None, **times, **fields}


@pytest.fixture
def remarks():
    return []


@pytest.fixture
def load(tmp_path, remarks):
    def load(content, **options):
        if isinstance(content, list | dict):
            content = json.dumps(content, indent=1)
        (file := tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(str(file), replace(Request(None, None, None, None, None, remarks.append), **options))

    return load


SAME_CSV = {
    "clean": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows": CSV.encode("cp1252"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "semicolons and decimal commas": delimited(";").replace("0.8", "0,8"),
    "tabs": delimited("\t"),
    "spaces": delimited(", "),
    "excel's hint": "sep=;\n" + delimited(";"),
    "header case": CSV.replace(HEADER, HEADER.upper()),
    "blank rows": "\n" + CSV.replace("\n", "\n\n,,,,\n"),
    "title": '[Draft] Our "memories", 2025\n\n' + CSV,
    "header again": HEADER + ROWS[0] + HEADER + ROWS[1],
    "empty column": CSV.replace("\n", ",\n"),
    "another column": CSV.replace("\n", ",remarks\n"),
    "fenced": f"```csv\n{CSV}```\n",
    "day first": CSV.replace("2025-05-31", "31/05/2025").replace("2025-02-01", "01/02/2025"),
    "month first": CSV.replace("2025-05-31", "5/31/2025").replace("2025-02-01", "2/1/2025"),
    "words": CSV.replace("true", "YES").replace("false", "No").replace("0.8", "80%").replace(",,", ",NULL,"),
}


@pytest.mark.parametrize("variant", SAME_CSV)
def test_an_ordinary_variation_of_a_csv_gives_the_same_notes(load, variant):
    assert load(SAME_CSV[variant]) == NOTES


@pytest.mark.parametrize(
    ("variant", "remark"),
    [("windows", "--encoding"), ("title", "above the header on line 3"), ("another column", "remarks")],
)
def test_what_is_guessed_or_left_out_is_said(load, remarks, variant, remark):
    load(CSV)
    assert not remarks
    load(SAME_CSV[variant])
    assert remark in remarks[0]


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        *[
            ("at", cell, datetime(2025, 5, 2, 9, 30, tzinfo=UTC))
            for cell in [
                "2025-05-02 09:30",
                "2025-05-02T11:30+02:00",
                "2025/05/02 9:30",
                "May 2, 2025 9:30 AM",
                "2-May-25 9:30",
                "Fri, 02 May 2025 09:30:00 GMT",
                "2 May 2025 11:30 GMT+2",
                "1746178200",
                "1746178200000",
            ]
        ],
        *[
            ("ttl", cell, timedelta(hours=36))
            for cell in ["36h", "1,5 Days", "129600", "P1DT12H", "1 day, 12:00:00"]
        ],
        ("tier", "Short-term", "short_term"),
        ("tier", "long term", "semantic"),
        ("metadata", '{"topic": "food"}', {"topic": "food"}),
        ("id", "007", "007"),
        ("id", "NULL", None),
    ],
)
def test_a_cell_is_read_as_it_was_meant(load, field, cell, value):
    (note,) = load(f"text|{field}\nA fact|{cell}\n")
    assert getattr(note, field) == value


@pytest.mark.parametrize(
    ("field", "cell", "fix"),
    [
        ("at", "01/02/2024", "--date-order"),
        ("at", "01.02.2024 10:00", "--date-order"),
        ("at", "25/02/24", "--date-order"),
        ("at", "31/02/2024", "not a date"),
        ("at", "May 2024", "a year, a month and a day"),
        ("at", "2 May", "a year, a month and a day"),
        ("at", "45730", "2025-05-31"),
        ("at", "2 May 2025 9:30 CST", "offset"),
        ("ttl", "1,000", "30d"),
        ("ttl", "5ms", "30d"),
        ("importance", "8", "from 0 to 1"),
        ("pinned", "maybe", "true or false"),
        ("tier", "cold", "semantic"),
        ("metadata", "topic: food", "JSON object"),
        ("scope", "NULL", "missing value"),
        ("scope", "1.23457E+11", "spreadsheet"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_line_its_value_and_the_fix(load, field, cell, fix):
    with pytest.raises(InvalidInputError) as refusal:
        load(f"text|{field}\nFine|\nA fact|{cell}\n")
    assert str(refusal.value).startswith(f"line 3: {field} {cell!r}") and fix in str(refusal.value)


def test_options_settle_what_a_file_leaves_open(load):
    assert load("text,at\nA,01/02/24\n", date_order="dmy")[0].at == datetime(2024, 2, 1, tzinfo=UTC)
    assert load("text,at\nA,01/02/2024\n", date_order="mdy")[0].at == datetime(2024, 1, 2, tzinfo=UTC)
    assert load("text\njalapeño\n".encode("cp1252"), encoding="cp1252")[0].text == "jalapeño"
    (note,) = load("text\nA\n", scope="al", tier="procedural", session="s")
    assert (note.scope, note.tier, note.session) == ("al", "procedural", "s")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("fact\nLikes tea\n", {}, "column named text"),
        ("text,scpoe\nA,al\n", {}, "line 1: .*'scpoe'.*Rename it to scope"),
        ("text,User ID\nA,al\n", {}, "line 1: .*'user id'.*Rename it to scope"),
        ("text,text\nA,B\n", {}, "line 1: two columns"),
        ("text\nLikes tea, not coffee\n", {}, "line 2: 'not coffee'.*quotes"),
        ("text,scope\nA,al\nPage 1 of 2\n", {}, "line 3: the row ends before its scope"),
        ('text\nA\n"Never closed\nB\n', {}, "line 3: a quote"),
        ("text,scope\n,al\n", {}, "line 2: text is missing"),
        ("text,at\nA,31/05/2025\nB,05/31/2025\nC,01/02/2025\n", {}, "line 4: .*--date-order"),
        (CSV, {"scope": "alice"}, "line 3: its scope is 'bob'"),
        (CSV, {"encoding": "ascii"}, "Cannot read the file as ascii"),
        (CSV, {"encoding": "klingon"}, "unknown encoding"),
        (b"PK\x03\x04" + bytes(range(256)), {}, "not text"),
        ('[\n{"role": "user", "content": "a {["},\n\n{"role": "user"}]', {}, 'line 4: .*"content"'),
        ('[\n{"role": "user", "content": 5}]', {}, "line 2: content must be text"),
        ('[\n{"role": "user", "role": "tool"}]', {}, "line 2: the key 'role' is given twice"),
        ('[\n{"role": "user", "content": "a"},\n]', {}, "line [23]: .*comma"),
        ("{'results': []}", {}, "line 1: .*json.dump"),
        ('[{"format": 1, "history": []}]', {}, "one memory a line"),
        ('["Likes tea"]', {}, "item 1 .*role"),
        ('{"results": [\n{"memory": "a"},\n{"memory": null}]}', {}, "line 3: .*mem0"),
        pytest.param("[" * 1_000_000, {}, "limit of 64 levels", id="deep lists"),
        pytest.param('{"a":' * 100 + "1" + "}" * 100, {}, "limit of 64 levels", id="deep objects"),
        pytest.param("text\n" + "long " * 400_002, {}, "line 2: text .*limit is 2,000,000", id="long text"),
        pytest.param('[{"a": ' + "1" * 5000 + "}]", {}, "digits", id="long number"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(load, content, options, message):
    with pytest.raises(InvalidInputError, match=message):
        load(content, **options)


@pytest.mark.parametrize("content", [CSV, [from_mem0("Tea"), from_mem0("Jazz")]])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ITEMS"])
def test_a_file_over_a_limit_is_refused(load, monkeypatch, limit, content):
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(InvalidInputError, match=r"than the limit.*Split it"):
        load(content)


def test_only_what_was_said_is_taken_from_a_chat(load, remarks):
    parts = [{"type": "text", "text": "Look:"}, {"type": "image_url", "image_url": {}}, "my cat"]
    messages = [
        {"role": "developer", "content": "Be kind."},
        {"role": "Human", "content": parts, "timestamp": 1746178200},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42"},
        {
            "role": "assistant",
            "content": [{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": "Cute"}],
        },
    ]
    notes = load(messages)
    assert [(note.speaker, note.text) for note in notes] == [("user", "Look:\nmy cat"), ("assistant", "Cute")]
    assert notes[0].at == datetime(2025, 5, 2, 9, 30, tzinfo=UTC) and "Skipped 3 messages" in remarks[0]
    assert (
        load({"messages": messages}) == load("\n".join(map(json.dumps, messages)).encode("utf-16")) == notes
    )
    assert load(messages[:2])[0].session != notes[0].session


def test_chats_that_name_their_users_stay_apart(load):
    chats = [{"user_id": user, "messages": [{"role": "user", "content": "Hi"}]} for user in ("al", "bo")]
    assert [note.scope for note in load("\n".join(map(json.dumps, chats)))] == ["al", "bo"]


def test_mem0_s_fields_are_kept(load):
    fields = dict(user_id="al", agent_id="bot", run_id="r1", role="user", metadata={"topic": "home"})
    memory = from_mem0("Bergen", updated_at="2025-04-01T10:00:00-07:00", **fields)
    metadata = {"agent_id": "bot", "run_id": "r1", "role": "user", "topic": "home"}
    note = Note(
        text="Bergen", id="id-Bergen", scope="al", session="r1", at="2025-04-01T17:00", metadata=metadata
    )
    assert load({"results": [memory], "relations": []}) == load([memory]) == [note]
    assert load([memory], scope="user:al")[0].scope == "user:al"
    assert load({"results": []}) == []


def test_mem0_s_expiration_dates_hold(load, remarks):
    today = datetime.now(UTC).date()
    dates = {"gone": today - timedelta(days=2), "due": today + timedelta(days=2)}
    (note,) = load([from_mem0(text, expiration_date=str(date)) for text, date in dates.items()])
    assert (
        note.text == "due" and timedelta(days=1) < note.ttl <= timedelta(days=3) and "1 memory" in remarks[0]
    )


def test_mem0_s_owners_never_share_a_scope(load):
    owners = [{"user_id": "x"}, {"agent_id": "x"}, {"run_id": "x"}, {"agent_id": "x", "run_id": "y"}, {}]
    memories = [from_mem0("Tea", **owner) for owner in owners]
    assert [note.scope for note in load(memories)] == ["x", "agent:x", "run:x", "agent:x/run:y", None]
    with pytest.raises(InvalidInputError, match="Drop --scope"):
        load([from_mem0("Tea", user_id=user) for user in ("al", "bo")], scope="me")
    with pytest.raises(InvalidInputError, match="would share the scope 'agent:x'"):
        load([*memories, from_mem0("Tea", user_id="agent:x")])
