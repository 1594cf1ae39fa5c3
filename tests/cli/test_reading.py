"""Files as people save and type them give the right values, or a message that names the cause."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tiered_memory import InvalidInputError, Note
from tiered_memory.importing import chats, files, objects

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
        (CSV, {"encoding": "ascii"}, "'ascii' codec.*--encoding"),
        (CSV, {"encoding": "klingon"}, "unknown encoding"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "not text.*ChatGPT"),
        (b"PK\x03\x04" + bytes(range(256)), {}, "zip is damaged"),
        ('{"notes": {"a": 1}}', {}, r"keys \['notes'\].*ChatGPT.*LangChain.*mem0.*CSV"),
        ('[{"role": "user", "content": "a"}\n{"role": "user", "content": "b"}]', {}, "line 2.*Expecting ','"),
        ('[{"role": "user", "content": "a"},\n{"role": "user", "content": "b', {}, "line 2.*cut short"),
        ('[{"role": "user", "content": "a"}', {}, "cut short"),
        ('[\n{"role": "user", "content": "a {["},\n\n{"role": "user"}]', {}, 'line 4, item 2: .*"content"'),
        ('[\n{"role": "user", "content": 5}]', {}, "line 2, item 1: content must be text"),
        ('[\n{"role": "user", "role": "tool"}]', {}, "line 2, item 1: the key 'role' is given twice"),
        ('[\n{"role": "user", "content": "a"},\n]', {}, "line 3.*comma"),
        ("{'results': []}", {}, "line 1: .*json.dump"),
        ('[{"format": 1, "history": []}]', {}, "one memory a line"),
        ('["Likes tea"]', {}, "item 1: .*not a JSON object.*role"),
        ('{"results": [\n{"memory": "a"},\n{"memory": null}]}', {}, "line 1, item 2: .*mem0"),
        pytest.param("[" * 1_000_000, {}, "nested too deeply", id="deep lists"),
        pytest.param('{"a":' * 100_000, {}, "nested too deeply", id="deep objects"),
        pytest.param("text\n" + "long " * 400_002, {}, "line 2: text .*limit is 2,000,000", id="long text"),
        pytest.param('[{"a": ' + "1" * 5000 + "}]", {}, "digits", id="long number"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(load, content, options, message):
    with pytest.raises(InvalidInputError, match=message):
        load(content, **options)


@pytest.mark.parametrize("content", [CSV, [{"memory": "Likes green tea and jazz"}]])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_PIECE"])
def test_a_file_over_a_limit_is_refused(load, monkeypatch, limit, content):
    monkeypatch.setattr(files, limit, 20)
    with pytest.raises(InvalidInputError, match=r"than the limit.*Split it"):
        load(content)


def test_a_chat_over_its_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(chats, "MAX_MESSAGES", 2)
    with pytest.raises(InvalidInputError, match="limit of 2 messages"):
        load([{"role": "user", "content": "Hi"}] * 3)


@pytest.mark.parametrize("address", ["ana+Shopping-2024@example.com", "~{<:Ky2;S{~}"])
def test_plain_ascii_is_never_taken_for_an_escaped_encoding(load, remarks, address):
    texts = [f"Order {number} was sent" for number in range(199)] + [f"Write to {address}"]
    assert [note.text for note in load("\n".join(["text", *texts]))] == texts and not remarks


@pytest.mark.parametrize("red", ["\x1b[31mFAILED\x1b[0m", "\x1b[31mFAILED\x1b(B\x1b[m"])
def test_a_terminal_s_colour_codes_are_text(load, red):
    assert [note.text for note in load(f"text\n{red}\n")] == [red]


def test_a_letter_far_into_a_file_is_decoded_rightly(load, monkeypatch):
    content = "text\n" + "Plain words " * 30_000 + "\nZoë in 東京\n"
    assert load(content)[-1].text == "Zoë in 東京"
    monkeypatch.setattr(files, "_GUESSED_UP_TO", 1_000)
    assert load(content)[-1].text == load(content.encode("utf-8-sig"))[-1].text == "Zoë in 東京"


@pytest.mark.parametrize("layout", [{}, {"indent": 2, "ensure_ascii": False}])
def test_json_reads_the_same_wherever_its_pieces_are_cut(load, monkeypatch, layout):
    extras = {"n": -1.5e-10, "none": None, "no": False, "odd": float("-inf")}
    said = ['Say "hi" \\ [{', "😀" * 5, "é\n"]
    content = json.dumps([{"role": "user", "content": text, **extras} for text in said], **layout)
    for size in range(1, 130):
        monkeypatch.setattr(objects, "_CHUNK", size)
        assert [note.text for note in load(content, encoding="utf-8")] == said


def test_a_raw_line_break_and_half_an_emoji_do_not_stop_an_import(load):
    (note,) = load('{"role": "user", "content": "Two\nlines \\ud83d"}')
    assert note.text == "Two\nlines \ufffd"
