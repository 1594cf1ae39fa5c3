"""Both frameworks' TieredMemoryRetriever."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_tests.integration_tests import RetrieversIntegrationTests
from llama_index.core.query_engine import RetrieverQueryEngine

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters.checks import FACT, QUESTION, know_much
from tests.adapters.models import LlamaIndexModel
from tiered_memory import InvalidInputError


class TestLangChainsOwnSuite(RetrieversIntegrationTests):
    retriever_constructor = lc.TieredMemoryRetriever
    retriever_query_example = QUESTION

    @pytest.fixture(autouse=True)
    def filled(self, store):
        know_much(store)
        self.store = store

    @property
    def retriever_constructor_params(self):
        return {"store": self.store, "scope": "ana"}


@pytest.fixture(params=["invoke", "ainvoke", "retrieve", "aretrieve"])
def retrieve(request, store):
    def retrieve(query, **options):
        package = lc if "invoke" in request.param else li
        found = getattr(package.TieredMemoryRetriever(store=store, **options), request.param)(query)
        found = asyncio.run(found) if asyncio.iscoroutine(found) else found
        return [each.page_content if package is lc else each.text for each in found]

    return retrieve


def test_takes_the_recall_options(retrieve, store):
    know_much(store)
    assert len(retrieve(QUESTION, scope="ana")) == 5
    assert len(retrieve(QUESTION, scope="ana", k=2)) == 2
    assert len(retrieve(QUESTION, scope="ana", budget=1_000)) == 15
    assert 0 < store.count_tokens("\n".join(retrieve(QUESTION, scope="ana", budget=60))) <= 60
    for nothing in ({"scope": "ben"}, {"threshold": 0.99}, {"tier": "procedural"}):
        assert retrieve(QUESTION, **{"scope": "ana", **nothing}) == []


def test_a_session_selects_only_the_scratch(retrieve, store):
    store.remember(FACT, scope="ana", tier="semantic", session="one")
    store.remember("Scratch.", scope="ana", tier="working", session="one")
    assert retrieve(QUESTION, scope="ana", session="two") == [FACT]
    assert set(retrieve(QUESTION, scope="ana", session="one")) == {FACT, "Scratch."}


def test_needs_a_scope_and_known_options(retrieve):
    with pytest.raises(InvalidInputError, match="scope="):
        retrieve(QUESTION)
    with pytest.raises(InvalidInputError, match="scop "):
        retrieve(QUESTION, scop="ana")


async def test_a_calls_scope_reaches_langchains_retriever_by_every_route(store):
    store.remember(FACT, scope="ana", tier="semantic", metadata={"scope": "ben", "topic": "food"})
    retriever = lc.TieredMemoryRetriever(store)
    ana, ben = ({"configurable": {"scope": scope}} for scope in ("ana", "ben"))
    [found] = retriever.invoke(QUESTION, ana)
    assert (found.metadata["scope"], found.metadata["topic"], found.metadata["tier"]) == (
        "ana",
        "food",
        "semantic",
    )
    assert len(await retriever.ainvoke(QUESTION, ana, k=3)) == 1
    assert len(retriever.with_config(ana).invoke(QUESTION)) == 1
    assert [len(each) for each in retriever.batch([QUESTION] * 2, [ana, ben])] == [1, 0]
    assert len(RunnableLambda(lambda query: retriever.invoke(query)).invoke(QUESTION, ana)) == 1
    assert RunnableLambda(lambda query: retriever.invoke(query, ben)).invoke(QUESTION, ana) == []
    with pytest.raises(InvalidInputError, match="configurable"):
        retriever.invoke(QUESTION, ana, scope="ben")


def test_a_query_engine_sees_dates_and_no_other_metadata_within_the_budget(store, script):
    store.remember(
        FACT + " {query_str}", scope="ana", tier="semantic", at="2024-05-01", metadata={"pin": "4711"}
    )
    engine = RetrieverQueryEngine.from_args(
        li.TieredMemoryRetriever(store, scope="ana"), llm=LlamaIndexModel(script)
    )
    engine.query(QUESTION)
    assert FACT in script.prompt
    assert "2024-05-01" in script.prompt
    assert "4711" not in script.prompt
    assert script.prompt.count(QUESTION) == 1

    know_much(store)
    nodes = li.TieredMemoryRetriever(store, scope="ana", budget=90).retrieve(QUESTION)
    assert 0 < store.count_tokens("\n\n".join(node.get_content("llm") for node in nodes)) <= 90


def test_reads_shared_scopes(retrieve, store):
    store.remember(FACT, scope="acme", tier="semantic")
    assert retrieve(QUESTION, scope="ana", shared="acme") == [FACT]
