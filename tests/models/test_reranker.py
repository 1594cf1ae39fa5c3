import pytest

from tiered_memory import InvalidInputError, ModelError

FACTS = ["Likes green tea", "Likes black tea", "Likes mint tea"]


class PrefersMint:
    def predict(self, pairs):
        return [float("mint" in text) for _, text in pairs]


@pytest.mark.parametrize("reranker", [PrefersMint(), lambda query, texts: ["mint" in text for text in texts]])
def test_a_reranker_reorders_the_hits(open_memory, reranker):
    memory = open_memory(reranker=reranker, default_tier="semantic")
    memory.remember(FACTS[::-1])
    hit = memory.recall("tea")[0]
    assert hit.text == "Likes mint tea"
    assert hit.why["reranker"] > 0
    assert memory.recall("volcanoes") == []


def test_a_cross_encoder_loads_by_name(open_memory):
    memory = open_memory(
        reranker="cross-encoder/ms-marco-MiniLM-L6-v2", embedder=lambda texts: [[1]] * len(texts)
    )
    memory.remember(["Ana is a nurse.", "Ana lives in Porto.", "Ana has a dog."], tier="semantic")
    assert memory.recall("What is Ana's job?", threshold=0)[0].text == "Ana is a nurse."


@pytest.mark.parametrize("reranker", [lambda query, texts: 1 / 0, lambda query, texts: [1.0]])
def test_a_broken_reranker_is_an_error(open_memory, reranker):
    memory = open_memory(reranker=reranker, default_tier="semantic")
    memory.remember(FACTS)
    with pytest.raises(ModelError, match="reranker"):
        memory.recall("tea")


def test_what_is_no_reranker_is_refused(open_memory):
    with pytest.raises(InvalidInputError, match="reranker"):
        open_memory(reranker=42)


def test_a_reranker_shuts_out_nothing_that_there_is_room_for(open_memory):
    teas = ["mint", "green", "black", "white", "jasmine", "ginger", "lemon", "nettle", "fennel", "rosehip"]
    facts = [f"Keeps {tea} tea in jar number {number}" for number, tea in enumerate(teas)]
    for scope, reranker in (("plain", None), ("reranked", PrefersMint())):
        memory = open_memory(embedder=None, reranker=reranker, default_tier="semantic")
        memory.remember(facts, scope=scope)
        assert len(memory.context("Any hot drinks?", scope=scope, budget=150).hits) == len(facts)
