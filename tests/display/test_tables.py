import copy
import json
import pickle
import re
from html.parser import HTMLParser

import pytest
from IPython.core.formatters import DisplayFormatter

TEA = "Alice drinks green tea"
HOSTILE = '</td><script>alert(1)</script><img src=x onerror="a"> &amp; $5 or $6 \\(x\\) \u202e'


class Page(HTMLParser):
    """What a notebook shows of a value."""

    def __init__(self, value):
        super().__init__()
        self.tags, self.pieces, self.rows = set(), [], []
        self.html = DisplayFormatter().format(value)[0]["text/html"]
        self.feed(self.html)
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.pieces.append(data)
        if self.rows:
            self.rows[-1][-1] += data

    def column(self, name):
        return [row[self.rows[0].index(name)].strip() for row in self.rows[1:]]


@pytest.fixture
def memory(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember(TEA, scope="alice", id="drink")
    return memory


def test_hits_show_tier_age_score_and_why(memory, clock):
    clock.advance(days=3)
    hits = memory.recall("green tea", scope="alice")
    for page in (Page(hits), Page(hits[0])):
        assert page.rows[0] == ["memory", "tier", "age", "score", "why"]
        assert [cell.strip() for cell in page.rows[1][:4]] == [TEA, "semantic", "3 d", f"{hits[0].score:.2f}"]
        assert re.match(r"(meaning|words) \d+%", page.column("why")[0])
    assert Page(memory.recall("green tea", scope="bob")).text == "Nothing recalled: this scope is empty"
    assert Page(memory.recall("green tea", scope="alice", k=0)).text == "0 memories recalled"


def test_a_hit_that_counted_no_use_is_not_shown_as_new(memory, clock):
    day = f"{memory.get('drink', scope='alice').at:%Y-%m-%d}"
    clock.advance(days=3)
    assert Page(memory.explain("green tea", scope="alice")).column("date")[0] == day
    assert Page(memory.recall("green tea", scope="bob", shared=["alice"])).column("date") == [day]
    memory.remember("Bob grows green tea", scope="bob")
    ages = Page(memory.recall("green tea", scope="bob", shared=["alice"])).column("age")
    assert sorted(ages) == ["3 d", "now"]


def test_a_context_shows_the_tokens_used_and_the_prompt(memory):
    context = memory.context("green tea", scope="alice", budget=80)
    page = Page(context)
    assert f"1 memory in {context.tokens} of 80 tokens" in page.text and context.text in page.text
    assert "0 of 0 tokens" in Page(context.within(0)).text


def test_a_history_shows_the_current_value_first(memory, clock):
    clock.advance(hours=5)
    memory.remember("Alice drinks coffee", scope="alice", id="drink")
    page = Page(memory.history("drink", scope="alice"))
    assert page.column("version") == ["2 (current)", "1"] and page.column("age") == ["now", "5 h"]


def test_a_record_shows_the_fields_that_are_set(memory):
    fields = dict(Page(memory.get("drink", scope="alice", embedding=True)).rows)
    assert fields["text"] == TEA and fields["at"] == "2025-06-02 09:00 UTC"
    assert not {"embedding", "speaker"} & set(fields)


def test_a_conversation_shows_its_history(memory):
    chat = memory.conversation(scope="alice", session="monday")
    chat.record("Hello", "Hi!")
    assert Page(chat).rows[1:] == [["user", "Hello"], ["assistant", "Hi!"]] and "monday" in Page(chat).text


def test_a_consolidation_shows_what_moved(memory):
    memory.remember("Urgent", id="note", tier="working", importance=0.6)
    assert Page(memory.consolidate()).rows[1] == ["note", "(no scope)", "working", "short_term"]


def test_the_store_shows_its_counts_until_it_is_closed(memory):
    assert Page(memory).rows == Page(memory.stats()).rows
    assert Page(memory).column("semantic") == ["1"]
    memory.close()
    assert set(DisplayFormatter().format(memory)[0]) == {"text/plain"}


def test_showing_is_not_a_use(memory):
    hits = memory.recall("green tea", scope="alice")
    for value in (hits, memory, memory.history("drink", scope="alice"), memory.conversation(scope="alice")):
        Page(value)
    assert memory.get("drink", scope="alice").access_count == 1


def test_stored_text_is_shown_as_text(memory):
    names = dict(scope=HOSTILE, session=HOSTILE)
    records = memory.remember([HOSTILE], id=HOSTILE, speaker=HOSTILE, metadata={HOSTILE: 1}, **names)
    chat = memory.conversation(**names)
    chat.record(HOSTILE, HOSTILE)
    recalled = memory.recall(HOSTILE, scope=HOSTILE), memory.context(HOSTILE, scope=HOSTILE)
    for value in (*recalled, records, records[0], memory.history(HOSTILE, scope=HOSTILE), chat, memory):
        page = Page(value)
        assert HOSTILE[:-1] in page.text and "\u202e" not in page.text
        assert not page.tags & {"script", "img"}
        assert all(piece in ("$", "\\") for piece in page.pieces if set(piece) & {"$", "\\"})


def test_what_is_shown_is_bounded(memory):
    records = memory.remember([{"text": "Long. " * 200, "scope": n, "tier": "working"} for n in range(300)])
    for page, hidden in ((Page(records), 250), (Page(memory), 251)):
        assert len(page.rows) == 51 and f"and {hidden} more" in page.text and len(page.html) < 100_000


def test_results_are_still_plain_lists_and_dicts(memory):
    lists = [memory.recall("green tea", scope="alice"), memory.history("drink", scope="alice")]
    for result, kind in [*((each, list) for each in lists), (memory.stats(), dict)]:
        assert (
            result
            and isinstance(result, kind)
            and result == kind(result)
            and repr(result) == repr(kind(result))
        )
        for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
            assert twin == result and Page(twin).html == Page(result).html
    assert json.loads(json.dumps(memory.stats())) == memory.stats()
