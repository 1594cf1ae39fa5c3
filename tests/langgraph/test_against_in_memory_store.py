"""LangGraph's InMemoryStore is the model: whatever is done to both, both answer alike."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from tiered_memory import ALL_SCOPES

LABELS = st.sampled_from(["a", "ab", " é"])
NAMESPACES = st.lists(LABELS, min_size=1, max_size=2).map(tuple)
PREFIXES = st.lists(LABELS, max_size=2).map(tuple)
KEYS = st.sampled_from(["k", "K", "", " ", "~~k", "\x00\n", "\ud83d", "k" * 2000])
SCALARS = st.sampled_from([None, True, False, 0, 1, 2.5, 2**70, "", "tea", "green tea", "茶\ud83d"])
FIELDS = st.sampled_from(["text", "value", "key"])
JSON = st.recursive(
    SCALARS, lambda part: st.lists(part, max_size=2) | st.dictionaries(FIELDS, part), max_leaves=3
)
NUMBERS = st.sampled_from([0, 1, 2.5, "2"])
# InMemoryStore fails on comparing what is no number, so every value has one under "n".
VALUES = st.builds(lambda fields, n: fields | {"n": n}, st.dictionaries(FIELDS, JSON), NUMBERS)
FILTERS = (
    st.none()
    | st.dictionaries(FIELDS, JSON | st.dictionaries(st.sampled_from(["$eq", "$ne"]), JSON), max_size=1)
    | st.fixed_dictionaries(
        {
            "n": st.dictionaries(
                st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), NUMBERS, min_size=1, max_size=2
            )
        }
    )
)
PAGES = {"limit": st.integers(0, 4), "offset": st.integers(0, 2)}
CONDITIONS = st.builds(
    MatchCondition,
    st.sampled_from(["prefix", "suffix"]),
    st.lists(LABELS | st.just("*"), max_size=3).map(tuple),
)
PUTS = st.builds(PutOp, NAMESPACES, KEYS, VALUES, st.sampled_from([None, False, ["text"]]), st.none())
DELETES = st.builds(PutOp, NAMESPACES, KEYS, st.none(), st.none(), st.none())
READS = (
    st.builds(GetOp, NAMESPACES, KEYS)
    | st.builds(SearchOp, PREFIXES, FILTERS, query=st.none(), **PAGES)
    | st.builds(ListNamespacesOp, st.lists(CONDITIONS, max_size=2), st.none() | st.integers(1, 2), **PAGES)
)


def plain(result):
    if isinstance(result, list):
        return [plain(each) for each in result]
    return (result.namespace, result.key, repr(result.value)) if hasattr(result, "key") else result


def tidied(model):
    """InMemoryStore lists a namespace that was only read or is now empty, and keeps no order among them."""
    items = sorted(model.search((), limit=1000), key=lambda item: item.namespace)
    tidy = InMemoryStore()
    tidy.batch([PutOp(item.namespace, item.key, item.value) for item in items])
    return tidy


def test_any_batches_give_the_same_answers(memory, store):
    @settings(max_examples=30)
    @given(st.lists(st.lists(st.one_of(PUTS, PUTS, DELETES, READS), max_size=6), min_size=2, max_size=5))
    def check(batches):
        memory.clear(scope=ALL_SCOPES)
        model = InMemoryStore()
        for batch in [*batches, [SearchOp((), limit=1000), ListNamespacesOp()]]:
            expected = [tidied(model).batch([op])[0] for op in batch]
            assert plain(store.batch(batch)) == plain(expected)
            model.batch(batch)

    check()


def test_any_filter_and_any_listing_give_the_same_answers(store):
    values = [{"text": a, "value": b} for a in (None, 1, "tea", [], {}, {"key": 0}) for b in (True, ["tea"])]
    namespaces = [("a",), ("a", "ab"), ("a", "ab", "a"), ("ab",), (" é", "a")]
    puts = [PutOp(namespaces[n % 5], str(n), value | {"n": n % 4}) for n, value in enumerate([{}, *values])]
    model = InMemoryStore()
    for each in (store, model):
        each.batch(puts)

    @settings(max_examples=150)
    @given(READS)
    def check(op):
        assert plain(store.batch([op])) == plain(tidied(model).batch([op]))

    check()
