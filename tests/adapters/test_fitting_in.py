"""Tracing, and the keys of a LangChain call's config."""

from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.memory import Memory

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters import bots
from tests.adapters.checks import FACT, QUESTION, know
from tests.adapters.models import Call, LangChainModel, Script
from tiered_memory import InvalidInputError


def track() -> str:
    """Find the parcel."""
    return "In Porto."


def on(**configurable):
    return {"configurable": configurable}


def runs_in(run):
    return [run, *(each for child in run.child_runs for each in runs_in(child))]


@pytest.fixture(params=["middleware", "with_memory", "retriever", "tools"])
def recaller(request, store, script):
    """Makes a function from a call's config to what was recalled for QUESTION."""

    def make(**options):
        if request.param == "retriever":
            retriever = lc.TieredMemoryRetriever(store, **options)
            return lambda config: str(retriever.invoke(QUESTION, config))
        if request.param == "tools":
            search = lc.memory_tools(store, **options)[1]
            return lambda config: search.invoke(QUESTION, config)
        app = lc.with_memory(LangChainModel(script), store, **options)
        if request.param == "middleware":
            app = create_agent(
                LangChainModel(script), middleware=[lc.TieredMemoryMiddleware(store, **options)]
            )
        return lambda config: app.invoke({"messages": QUESTION}, config) and script.prompt

    return make


def test_scope_key_names_the_key_that_holds_the_scope(recaller, store):
    know(store)
    recall = recaller(scope_key="user_id")
    assert FACT in recall(on(user_id="ana", thread_id="one"))
    assert FACT not in recall(on(user_id="ben", thread_id="one"))
    with pytest.raises(InvalidInputError, match="'user_id'"):
        recall(on(thread_id="one"))


def test_a_user_id_is_the_scope_where_none_is_named(recaller, store):
    know(store)
    know(store, scope="session:1")
    recall = recaller()
    assert FACT in recall(on(user_id="ana", thread_id="1"))
    assert FACT not in recall(on(user_id="ben", thread_id="1"))
    assert FACT in recall(on(user_id="ben", scope="ana"))
    assert FACT in recaller(scope="ana")(on(user_id="ben"))


@pytest.mark.parametrize("context", [dict, SimpleNamespace])
@pytest.mark.parametrize("host", ["agent", "node"])
def test_so_is_a_user_id_in_the_runtimes_context(context, host, store, script):
    model = lc.with_memory(LangChainModel(script), store)
    graph = StateGraph(MessagesState).add_node(
        "chat", lambda state: {"messages": model.invoke(state["messages"])}
    )
    agent = create_agent(LangChainModel(script), middleware=[lc.TieredMemoryMiddleware(store)])
    app = agent if host == "agent" else graph.add_edge(START, "chat").compile()
    for user, message in (("ana", FACT), ("ben", QUESTION)):
        app.invoke({"messages": message}, on(thread_id="1"), context=context(user_id=user))
    assert (FACT in script.prompt, store.scopes()) == (False, ["ana", "ben"])
    with pytest.raises(InvalidInputError, match="differ in user_id"):
        app.invoke({"messages": FACT}, on(user_id="ana"), context=context(user_id="ben"))


def test_so_is_a_classic_chains_input(store):
    lc.TieredChatMemory(store, session="1").save_context({"said": FACT, "user_id": "ana"}, {"text": "Noted."})
    assert store.scopes() == ["ana"]


def test_llama_index_refuses_a_user_id_that_it_could_not_keep_apart(store):
    stock = Memory.from_defaults(session_id="1", memory_blocks=[li.TieredMemoryBlock(store)])
    for memory in (stock, li.TieredChatMemory(store, session="1")):
        with pytest.raises(InvalidInputError, match="scope="):
            memory.get(QUESTION, user_id="ana")


def test_a_calls_shared_scopes_are_read_beside_the_adapters_for_that_call_only(recaller, store):
    know(store, scope="team")
    know(store, "Not one colleague is allergic to shellfish.", scope="acme")
    recall = recaller(scope="ana", shared=["acme"], remember=True)
    found = recall(on(shared=["team"]))
    assert FACT in found
    assert "colleague" in found
    assert FACT not in recall(on())


@pytest.mark.parametrize("make", [bots.classic_chain, bots.lcel_chain, bots.langchain_agent])
def test_a_recall_is_one_retriever_run_in_langchains_callbacks(make, ask, store):
    fact = store.remember(FACT, scope="ana", tier="semantic")
    tools = {"tools": [track]} if make is bots.langchain_agent else {}
    bot = make(store, Script(Call("track", {})) if tools else Script(), scope="ana", **tools)
    collector = RunCollectorCallbackHandler()
    RunnableLambda(lambda message: ask(bot, message)).invoke(QUESTION, {"callbacks": [collector]})
    [root] = collector.traced_runs
    [run] = [run for run in runs_in(root) if run.run_type == "retriever"]
    [document] = run.outputs["documents"]
    assert (run.inputs["query"], document.id) == (QUESTION, fact.id)
    assert 0 < document.metadata["score"] <= 1


async def test_with_memory_is_one_trace_whose_events_stream(store, script):
    know(store)
    chain = lc.with_memory(LangChainModel(script), store, scope="ana")
    events = [event async for event in chain.astream_events(QUESTION)]
    assert {"on_retriever_end", "on_chat_model_stream"} <= {event["event"] for event in events}
    assert len({event["run_id"] for event in events if not event["parent_ids"]}) == 1


def stock_memory(store, script, **options):
    memory = Memory.from_defaults(memory_blocks=[li.TieredMemoryBlock(store, **options)])
    return bots.Bot(memory, memory.get, memory.aget)


@pytest.mark.parametrize("make", [bots.simple_engine, bots.function_agent, stock_memory])
def test_a_recall_is_one_retrieval_in_llama_indexs_instrumentation(make, store, monkeypatch):
    fact, events = store.remember(FACT, scope="ana", tier="semantic"), []

    class Listener(BaseEventHandler):
        def handle(self, event, **_):
            events.append(event)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Listener()])
    tools = {"tools": [track]} if make is bots.function_agent else {}
    make(store, Script(Call("track", {})) if tools else Script(), scope="ana", **tools).ask(QUESTION)
    [found] = [event for event in events if isinstance(event, RetrievalEndEvent)]
    assert (found.str_or_query_bundle, [node.id_ for node in found.nodes]) == (QUESTION, [fact.id])
    assert 0 < found.nodes[0].score <= 1
