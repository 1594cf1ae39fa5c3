import base64
import copy
import io
from datetime import date, timedelta

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from langchain_tiered_memory import TieredMemoryStore
from tests.support import bag_of_words
from tiered_memory import InvalidInputError, MemoryRefusedError
from tiered_memory.items import Items

ANA = ("memories", "ana")
SCOPE = TieredMemoryStore.scope_of(ANA)


def keys(items):
    return [item.key for item in items]


@pytest.mark.parametrize("location", ["folder", "server"])
def test_any_json_value_is_there_for_the_next_object(open_memory, request, location):
    place = request.getfixturevalue(location)
    place = getattr(place, "url", place)
    values = [{}, {"": None}, {"n": [1, 1.0, True, -(2**80)]}, {"text": " \x00茶\ud83d\n"}, ["a", {}], "x", 0]
    with open_memory(place, namespace="json") as memory:
        TieredMemoryStore(memory).batch([PutOp(ANA, str(n), value) for n, value in enumerate(values)])
    found = TieredMemoryStore(open_memory(place, namespace="json")).search(ANA)
    assert repr([item.value for item in found]) == repr(values)


def test_an_overwritten_value_leaves_no_trace_but_its_first_date(memory, store, clock):
    first = clock.now
    store.put(ANA, "drink", {"text": "likes coffee", "sugar": 2}, ttl=5)
    for drink in ("cocoa", "tea"):
        clock.advance(minutes=1)
        store.put(ANA, "drink", {"text": f"likes {drink}"})
    clock.advance(days=1)
    [item] = store.search(ANA, query="coffee")
    assert (item.value, item.created_at, item.updated_at) == (
        {"text": "likes tea"},
        first,
        first + timedelta(minutes=2),
    )
    assert len(memory.history("drink", scope=SCOPE)) == 1
    memory.export_jsonl(exported := io.StringIO(), scope=SCOPE)
    assert "coffee" not in exported.getvalue()


def test_a_query_finds_only_what_is_indexed(memory, store):
    store.put(ANA, "all", {"title": "bikes", "body": "kayak"})
    store.put(ANA, "fields", {"notes": [{"text": "canoe"}], "body": "kayak kayak"}, index=["notes[*].text"])
    store.put(ANA, "no such field", {"body": "kayak"}, index=["title"])
    store.put(ANA, "off", {"body": "kayak"})
    store.put(ANA, "off", {"body": "kayak"}, index=False)
    store.put(ANA, "empty", {})
    assert keys(store.search(ANA, query="kayak")) == ["all", "fields"]
    assert keys(store.search(ANA, query="canoe")) == ["fields", "all"]
    assert len(store.search(ANA)) == 5
    for query in ("kayak", "not indexed", "What do you know about me?"):
        assert {hit.id for hit in memory.recall(query, shared=[SCOPE], threshold=0)} <= {"all", "fields"}
    store.put(ANA, "off", {"body": "tandem"})
    assert keys(store.search(ANA, query="tandem", limit=1)) == ["off"]


@pytest.mark.parametrize(("index", "found"), [({"fields": ["a"]}, ["a", "own"]), (False, ["own"])])
def test_the_stores_index_is_the_default_for_a_put(memory, index, found):
    store = TieredMemoryStore(memory, index=index)
    store.batch(
        [PutOp(ANA, "a", {"a": "x"}), PutOp(ANA, "b", {"b": "x"}), PutOp(ANA, "own", {"b": "x"}, ["$"])]
    )
    assert sorted(keys(store.search(ANA, query="x"))) == found


def test_a_query_fills_its_limit_with_weak_matches_and_repeats_and_can_be_paged(store):
    texts = ["likes green tea"] * 3 + [f"owns bicycle number {n}" for n in range(60)]
    store.batch([PutOp(("m", str(n % 3)), str(n), {"text": text, "n": n}) for n, text in enumerate(texts)])
    assert len(store.search(("m",), query="volcanoes")) == 10
    everything = store.search(("m",), query="green tea", limit=100)
    assert sorted(keys(everything[:3])) == ["0", "1", "2"] and len(everything) == 63
    assert [item.score for item in everything] == sorted((item.score for item in everything), reverse=True)
    pages = [store.search(("m",), query="green tea", limit=9, offset=start) for start in range(0, 63, 9)]
    assert [key for page in pages for key in keys(page)] == keys(everything)
    assert sorted(keys(store.search(("m",), query="green tea", filter={"n": {"$gt": 60}}, limit=2))) == [
        "61",
        "62",
    ]


def test_a_prefix_is_whole_labels_and_reaches_no_other_kind_of_scope(memory, store):
    for namespace in [ANA, (*ANA, "work"), ("memories", "anabel"), ("ana",)]:
        store.put(namespace, "k", {"text": "tea"})
    for scope in (None, "ana", "memories.ana"):
        memory.remember("tea in a chat", scope=scope, tier="semantic")
    for query in (None, "tea"):
        assert sorted(item.namespace for item in store.search(ANA, query=query)) == [ANA, (*ANA, "work")]
        assert len(store.search((), query=query)) == 4
    with pytest.raises(InvalidInputError, match="period"):
        store.batch([GetOp(("memories.ana",), "k")])


def test_filters_pass_over_values_that_cannot_be_compared(store):
    values = [{"n": 5, "tags": ["a"]}, {"n": "high"}, {"n": None}, {}, {"day": "2025-03-01"}, {"n": 10**400}]
    store.batch([PutOp(ANA, str(n), value) for n, value in enumerate(values)])
    for filter, found in [
        ({"n": {"$gte": 4}}, "05"),
        ({"day": {"$lt": "2025-04-01"}}, "4"),
        ({"n": {"$in": [5, "high"]}}, "01"),
        ({"$or": [{"tags": {"$contains": "a"}}, {"n": "high"}]}, "01"),
    ]:
        assert "".join(keys(store.search(ANA, filter=filter))) == found


def test_a_read_restarts_the_time_to_live_unless_told_not_to(memory, clock):
    store = TieredMemoryStore(memory, ttl={"default_ttl": 10})
    for key in ("got", "searched", "peeked"):
        store.put(ANA, key, {"text": key}, index=None if key == "searched" else False)
    store.put(ANA, "lasting", {}, ttl=None)
    store.put(("brief",), "k", {}, ttl=0.5)
    written = clock.now
    clock.advance(minutes=9)
    store.get(ANA, "got")
    store.search(ANA, query="searched")
    assert store.get(ANA, "peeked", refresh_ttl=False)
    clock.advance(minutes=9)
    found = store.search((), refresh_ttl=False)
    assert [(item.key, item.updated_at) for item in found] == [
        (k, written) for k in ("got", "searched", "lasting")
    ]
    assert store.list_namespaces() == [ANA]
    clock.advance(minutes=2)
    assert keys(store.search(())) == ["lasting"]


def test_a_refresh_puts_no_expiry_on_a_value_written_since_the_read(memory, store, clock):
    for key in ("a", "b"):
        store.put(ANA, key, {"text": "old"}, ttl=10)
    clock.advance(minutes=9)
    overwrites = [PutOp(ANA, "a", {"text": "old"})]

    def accept(value):  # runs between the read and its refresh
        store.batch(overwrites)
        overwrites.clear()
        return True

    Items(memory._engine).search(ANA, accept=accept, refresh=True)
    assert memory.get("a", scope=SCOPE).expires_at is None
    assert memory.get("b", scope=SCOPE).expires_at == clock.now + timedelta(minutes=10)


def test_items_read_as_words_in_a_block(memory, store):
    shop = ("acme", "policies")
    store.put(shop, "1", {"kind": "Memory", "content": {"content": "Refunds take five days."}})
    store.put(shop, "2", {"topic": "refunds", "cards": ["Visa", "Amex"], "note": None, "limit": 200})
    block = memory.context("refunds", scope="ana", shared=[store.scope_of(shop)], threshold=0)
    assert sorted((hit.scope, hit.text) for hit in block.hits) == [
        ("langgraph:acme.policies", "Refunds take five days."),
        ("langgraph:acme.policies", "topic: refunds; cards: Visa, Amex; limit: 200"),
    ]


def test_items_are_exported_imported_and_erased_like_any_memory(open_memory, memory, store, clock):
    store.put(ANA, "", {"text": "tea"})
    clock.advance(days=1)
    store.batch([PutOp(ANA, "", {"text": "green tea"}), PutOp(ANA, "off", {"text": "tea"}, False)])
    memory.export_jsonl(exported := io.StringIO(), scope=SCOPE)
    other = TieredMemoryStore(open_memory())
    other.store.import_jsonl(io.StringIO(exported.getvalue()))
    assert other.search(ANA) == store.search(ANA)
    assert keys(other.search(ANA, query="tea")) == [""]
    assert memory.clear(scope=SCOPE) == 2
    assert store.search(()) == store.list_namespaces() == []


def test_a_memory_put_in_the_scope_directly_reads_as_an_item(memory, store):
    memory.remember("likes tea", scope=SCOPE, id="k", tier="semantic", metadata={"key": "C", "value": 1})
    assert store.get(ANA, "k").value == {"content": "likes tea"}


def test_before_write_screens_the_value_as_well_as_the_text(open_memory):
    memory = open_memory(
        before_write=lambda note: None if "ban" in note.text else note.text.replace("4111", "#")
    )
    store = TieredMemoryStore(memory)
    for index in (None, False):
        store.put(ANA, "k", {"cards": [{"number": "card 4111"}]}, index=index)
        assert store.get(ANA, "k").value == {"cards": [{"number": "card #"}]}
        assert "4111" not in repr(list(memory.records(scope=SCOPE)))
        with pytest.raises(MemoryRefusedError):
            store.put(ANA, "k", {"a": "ban"}, index=index)


def test_a_large_value_is_searched_to_its_end_and_a_picture_is_not_embedded(open_memory):
    embedded = []
    store = TieredMemoryStore(
        open_memory(embedder=lambda texts: embedded.extend(texts) or bag_of_words(texts))
    )
    picture = {"caption": "a cat", "data": base64.b64encode(bytes(range(256)) * 2000).decode()}
    store.put(ANA, "picture", picture)
    assert store.get(ANA, "picture").value == picture and sum(map(len, embedded)) < 10_000
    store.put(
        ANA, "report", {"text": "The figures are fine. " * 3000 + "The spare key is under the flowerpot."}
    )
    assert keys(store.search(ANA, query="spare key flowerpot", limit=1)) == ["report"]


def test_a_bad_operation_is_named_and_its_batch_stores_nothing(store):
    for op, message in [
        (PutOp(ANA, "k", {"day": date(2025, 1, 1)}), "value must be JSON, but holds a date"),
        (PutOp(ANA, "k", {"text": "x" * 1_000_001}), "value is larger than the limit"),
        (PutOp(ANA, "k", {}, "text"), "index must be a list"),
        (PutOp(ANA, "k", {}, ttl=0), "ttl"),
        (PutOp(ANA, "k", {}, ttl=float("nan")), "ttl"),
        (PutOp(ANA, "k", {}, ttl=timedelta(1)), "minutes"),
        (PutOp((), "k", {}), "at least one label"),
        (PutOp("ana", "k", {}), "tuple of labels"),
        (PutOp(("x" * 2000,), "k", {}), "namespace.*limit"),
        ("get", "not an operation"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            store.batch([PutOp(("good",), "k", {}), op])
    for options, message in [({"filter": {"a": {"$like": 1}}}, "unknown operator"), ({"limit": -1}, "limit")]:
        with pytest.raises(InvalidInputError, match=message):
            store.search(ANA, **options)
    assert store.list_namespaces() == []
    with pytest.raises(InvalidInputError, match="embedder="):
        TieredMemoryStore(store.store, index={"dims": 3, "embed": "openai:text-embedding-3-small"})


def test_another_stores_items_are_copied_with_their_dates(store):
    source = InMemoryStore()
    source.batch([PutOp(("m", str(n % 2)), str(n), {"text": f"note {n}"}) for n in range(25)])
    source.put(("other",), "k", {})
    assert store.import_from(source, ("m",)) == store.import_from(source, ("m",)) == 25
    assert store.search((), limit=99) == source.search(("m",), limit=99)


async def test_the_async_calls_and_a_copy_reach_the_same_items(store):
    await store.aput(ANA, "k", {"text": "tea"})
    assert keys(await copy.deepcopy(store).asearch(ANA, query="tea")) == ["k"]
    assert await store.alist_namespaces(suffix=("ana",)) == [ANA]
    await store.adelete(ANA, "k")
    assert await store.aget(ANA, "k") is None
