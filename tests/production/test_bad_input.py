from datetime import timedelta
from functools import reduce
from inspect import signature

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import bag_of_words
from tiered_memory import ALL_SCOPES, InvalidInputError, Settings, TieredMemory

NAN = float("nan")
(circular := []).append(circular)


@pytest.fixture(scope="module")
def memory():
    with TieredMemory(embedder=bag_of_words, default_tier="semantic") as memory:
        yield memory


BAD_FIELDS = {
    "text": ["", " " * 1_000_000, "\ud800", "x" * 2_000_001, 5, b"bytes"],
    "scope": ["", " ", True, 1.5, "x" * 1_025, "\udc80", ["a"], ALL_SCOPES],
    "id": ["", "x" * 1_025],
    "tier": ["forever", 3],
    "importance": [NAN, -0.1, 1.1, "high", True],
    "metadata": [
        [1],
        {1: "int key"},
        {"a": NAN},
        {"a": {1, 2}},
        {"a": np.int64(1)},
        {"a": 10**5_000},
        {"a": "x" * 1_000_001},
        {"a": circular},
        {"a": reduce(lambda inner, _: [inner], range(100_000), [])},
        {"a": reduce(lambda inner, _: [inner] * 100, range(20), [])},
    ],
    "at": ["last Tuesday", 5, "0001-01-01T00:00+14:00"],
    "ttl": [timedelta(0), timedelta(days=-1), "soon", NAN],
    "pinned": ["maybe"],
    "colour": ["red"],
}


@pytest.mark.parametrize("field", BAD_FIELDS)
def test_a_bad_field_is_named_with_its_item_and_nothing_is_stored(memory, field):
    for value in BAD_FIELDS[field]:
        with pytest.raises(InvalidInputError, match=f"^item 1: {field} ") as refusal:
            memory.remember(["fine", {"text": "swordfish", field: value}])
        assert len(str(refusal.value)) < 200
    assert memory.stats() == {}


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("query", None),
        ("query", "\ud800"),
        pytest.param("query", "x" * 2_000_001, id="query-huge"),
        ("scope", ""),
        ("scope", ALL_SCOPES),
        ("k", -1),
        ("k", 1.5),
        ("budget", -1),
        ("budget", NAN),
        ("threshold", NAN),
        ("threshold", 70),
        ("tier", "forever"),
        ("tier", []),
        ("where", "x"),
        ("since", "soon"),
        ("as_of", 5),
    ],
)
def test_a_bad_recall_argument_is_named(memory, argument, value):
    with pytest.raises(InvalidInputError, match=f"^{argument} "):
        memory.context(**{"query": "tea", argument: value})


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("location", ""),
        ("location", 5),
        ("location", "postgres://db"),
        ("location", "http://"),
        ("location", "http://127.0.0.1:port"),
        ("namespace", ""),
        ("default_tier", "forever"),
        ("clock", "now"),
        ("embedder", 5),
        ("settings", {"k": -1}),
        ("headers", {"a": "b"}),
    ],
)
def test_a_bad_constructor_argument_is_named(argument, value):
    with pytest.raises(InvalidInputError, match=argument):
        TieredMemory(**{argument: value})


def test_an_unknown_keyword_or_setting_is_named(memory):
    for method in memory.remember, memory.recall, memory.context, memory.explain, memory.recall_episodes:
        with pytest.raises(TypeError, match=f"{method.__name__}.*'scop'"):
            method("A note", scop="ana")
    for method in memory.records, memory.clear:
        with pytest.raises(TypeError, match="'sesion'"):
            method(sesion="one")
    with pytest.raises(ValueError, match="shard"):
        Settings(shard=3)


def test_help_lists_the_keywords_that_methods_share(memory):
    for method in memory.recall, memory.acontext, memory.records, memory.clear:
        assert {"scope", "tier", "where", "since", "origin"} <= signature(method).parameters.keys()


def test_the_edges_that_are_allowed_work(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember("tea", importance=np.float32(0.5), scope=np.int64(3), ttl=timedelta.max, at="0001-01-01")
    assert memory.recall("tea", scope=3, k=np.int64(1))
    assert memory.recall("tea", scope=3, k=0) == memory.recall(" " * 1_000_000, scope=3) == []
    assert memory.context("tea", scope=3, budget=0).text == memory.context("", scope=3).text == ""


def test_a_hundred_pages_can_be_stored_and_asked_with(open_memory):
    memory = open_memory(default_tier="semantic")
    document = " ".join(f"Clause {n} says that the tenant shall pay in time." for n in range(6_000))
    id = memory.remember(document + " The zebra is called Bob.").id
    assert "The zebra is called Bob." in memory.context("what is the zebra called?").text
    assert [hit.id for hit in memory.recall(document)] == [id]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def test_any_text_and_any_json_come_back_verbatim_from_chroma(open_memory):
    memory = open_memory(default_tier="semantic", settings=Settings(cache_bytes=0))

    @settings(max_examples=50)
    @given(st.text().filter(str.strip), st.dictionaries(st.text(), json_values, max_size=3))
    def check(text, metadata):
        memory.remember(text, id=1, metadata=metadata)
        memory.get(1, scope="another, which takes its place in the cache")
        record = memory.get(1)
        assert (record.text, repr(record.metadata)) == (text, repr(metadata))
        memory.forget(1)

    check()
