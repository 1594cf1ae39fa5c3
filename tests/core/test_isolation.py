import io
from uuid import UUID, uuid4

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import texts
from tiered_memory import ALL_SCOPES, InvalidInputError, Settings, Tier

names = (
    st.none()
    | st.text(min_size=1, max_size=6).filter(str.strip)
    | st.sampled_from(["None", "null", "*", "a:b"])
)


@pytest.mark.parametrize("shards", [1, 16, None])
def test_no_scope_or_namespace_sees_another(open_memory, folder, shards):
    # Scopes are likeliest to mix where they share a collection.
    @settings(max_examples=20 if shards == 1 else 4)
    @example(
        [(None, "oak"), (None, "oakley"), (None, "Oak"), (None, "oak "), (None, None), ("oak", None)],
        "semantic",
    )
    @example([("a", "b:c"), ("a:b", "c")], "working")
    @given(
        st.lists(st.tuples(st.none() | st.just("tenant"), names), min_size=2, max_size=5, unique=True),
        st.sampled_from(Tier),
    )
    def check(owners, tier):
        stores = {}
        for number, (namespace, scope) in enumerate(owners):
            if namespace not in stores:
                stores[namespace] = open_memory(folder, namespace=namespace, settings=Settings(shards=shards))
            stores[namespace].remember(f"the secret is {number}", id="secret", scope=scope, tier=tier)
        for number, (namespace, scope) in enumerate(owners):
            memory, own = stores[namespace], [f"the secret is {number}"]
            assert texts(memory.recall("the secret", scope=scope, threshold=-1, k=50)) == own
            assert texts(memory.context("the secret", scope=scope).hits) == own
            assert texts(memory.records(scope=scope)) == texts(memory.history("secret", scope=scope)) == own
            assert memory.forget("secret", scope=scope) == 1

    check()


def test_metadata_cannot_change_a_scope(memory):
    metadata = {"scope": "ben", "tier": "x", "namespace": "other", "entry": "{}"}
    memory.remember("Ana's note", scope="ana", id=1, metadata=metadata)
    assert memory.get(1, scope="ana").metadata == metadata
    assert memory.recall("note", scope="ben", where={"scope": "ben"}) == []


def test_an_item_cannot_leave_the_scope_of_its_call(memory):
    with pytest.raises(InvalidInputError, match="item 1: scope"):
        memory.remember(["fine", {"text": "planted", "scope": "ben"}], scope="ana")
    assert memory.scopes() == []


@pytest.mark.parametrize("scope", [42, 0, UUID(int=7)])
def test_an_int_or_uuid_is_its_string(open_memory, scope):
    memory = open_memory(default_tier="semantic")
    memory.remember("A note", scope=scope)
    assert texts(memory.recall("note", scope=str(scope))) == ["A note"]


def test_clearing_ana_leaves_ben_everything(memory):
    for scope in "ana", "ben":
        memory.remember([{"text": f"in {tier}", "tier": tier} for tier in Tier], scope=scope)
    assert memory.clear(scope="ana") == 5
    assert memory.stats() == {"ben": dict.fromkeys(Tier, 1)}


def test_a_tenant_is_purged_and_exported_alone(reopen):
    ours, theirs = reopen(), reopen(namespace=uuid4())
    ours.remember("Our note", scope="ana", tier="semantic")
    theirs.remember("Their note", scope="ana", tier="semantic")
    assert ours.export_jsonl(export := io.StringIO(), scope=ALL_SCOPES) == 1
    assert "Their" not in export.getvalue()
    assert ours.clear(scope=ALL_SCOPES) == 1
    assert texts(theirs.records(scope="ana")) == ["Their note"]


def test_no_scope_never_means_every_scope(memory):
    memory.remember("Unscoped")
    assert memory.clear() == 1
    memory.remember([{"text": "Unscoped"}, {"text": "Ana's", "scope": "ana"}])
    for call in memory.clear, lambda: memory.export_jsonl(io.StringIO()):
        with pytest.raises(InvalidInputError, match="ALL_SCOPES"):
            call()
    assert texts(memory.records(scope=ALL_SCOPES)) == ["Unscoped", "Ana's"]
