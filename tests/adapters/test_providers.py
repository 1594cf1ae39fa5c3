"""The providers' real clients, against stand-in servers. Each client is imported only if its test runs."""

import json
from contextlib import ExitStack
from itertools import product

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from benchmarks import caching
from tests.adapters import providers
from tests.adapters.bots import HANDBOOK, SYSTEM, Handbook
from tests.adapters.checks import FACT, QUESTION, know, stored, turn
from tests.adapters.models import Call
from tests.adapters.providers import langchain_model, llama_index_model

ANA = {"configurable": {"scope": "ana", "thread_id": "one"}}
TRACK = Call("track", {"parcel": "7"})
CELLO, ABOUT_CELLO = "I play the cello.", "Do I play the cello or not?"


def track(parcel: str) -> str:
    """Find a parcel."""
    return f"Parcel {parcel} is in Porto."


@pytest.fixture
def serve(store, script, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    know(store, FACT, CELLO)
    with ExitStack() as stack:
        yield lambda provider: stack.enter_context(providers.serving(provider(script)))


def agent(model, store, *others, checkpointer=None, **options):
    return create_agent(
        model,
        [track, *lc.memory_tools(store)],
        system_prompt=SYSTEM,
        middleware=[lc.TieredMemoryMiddleware(store, **options), *others],
        checkpointer=checkpointer or InMemorySaver(),
    )


def graph(model, store):
    tools = [track, *lc.memory_tools(store)]
    remembering = lc.with_memory(model.bind_tools(tools), store)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph.add_node("chat", lambda state: {"messages": remembering.invoke(state["messages"])})
    graph.add_edge(START, "chat").add_conditional_edges("chat", tools_condition).add_edge("tools", "chat")
    return graph.compile(InMemorySaver())


def copies_sent(api, text):
    return [json.dumps(request).count(text) for request in api.requests]


@pytest.mark.parametrize("provider", [providers.OpenAI, providers.Anthropic, providers.Gemini])
@pytest.mark.parametrize("make", [agent, graph])
def test_every_turn_of_a_checkpointed_tool_loop_is_accepted(provider, make, serve, store, script):
    api = serve(provider)
    app = make(langchain_model(api), store)
    for message in (QUESTION, ABOUT_CELLO):
        script.replies = [TRACK, TRACK]
        app.invoke({"messages": message}, ANA)
    assert copies_sent(api, FACT)[:3] == copies_sent(api, CELLO)[3:] == [1, 1, 1]
    assert stored(store, tier="episodic") == turn(QUESTION) + turn(ABOUT_CELLO)
    assert FACT not in str(list(app.checkpointer.list(None)))
    if provider is providers.Anthropic:
        assert api.thinking_sent() == [0, 1, 2] * 2


def test_the_stand_in_refuses_thinking_whose_prefix_has_changed(serve):
    model = langchain_model(serve(providers.Anthropic))
    answer = model.invoke(QUESTION)
    model.invoke([HumanMessage(QUESTION), answer, HumanMessage("Thanks.")])
    with pytest.raises(Exception, match="bound to another conversation"):
        model.invoke([HumanMessage(f"{QUESTION} {FACT}"), answer, HumanMessage("Thanks.")])


@pytest.mark.parametrize("options", [{"placement": "system"}, {"output_version": "v1"}])
def test_thinking_stays_valid_in_the_other_placement_and_message_format(options, serve, store, script):
    api, placement = serve(providers.Anthropic), options.get("placement", "user")
    app = agent(
        langchain_model(api, output_version=options.get("output_version")), store, placement=placement
    )
    for message in (QUESTION, ABOUT_CELLO):
        script.replies = [TRACK]
        app.invoke({"messages": message}, ANA)
    assert api.thinking_sent() == [0, 1] * 2


@pytest.mark.parametrize(("restarts", "thinking"), [(False, [0, 1, 2]), (True, [0, 0, 1])])
def test_an_interrupted_turn_keeps_its_thinking_unless_a_restart_lost_the_block(
    restarts, thinking, serve, store, script
):
    api, saver = serve(providers.Anthropic), InMemorySaver()
    script.replies = [TRACK, Call("search_memory", {"query": "Parcels"})]

    def worker():
        return agent(
            langchain_model(api), store, HumanInTheLoopMiddleware({"track": True}), checkpointer=saver
        )

    first = worker()
    first.invoke({"messages": QUESTION}, ANA)
    know(store, "I am allergic to shellfish and to nuts.")
    (worker() if restarts else first).invoke(Command(resume={"decisions": [{"type": "approve"}]}), ANA)
    assert api.thinking_sent() == thinking


@pytest.mark.filterwarnings("ignore:Skipping serialization")
async def test_a_llama_index_run_saved_within_a_turn_holds_no_block_and_carries_on(serve, store, script):
    async def confirm(ctx: Context) -> str:
        """Ask the user."""
        await ctx.wait_for_event(HumanResponseEvent, waiter_id="one", waiter_event=InputRequiredEvent())
        return "Sure."

    api, script.replies = serve(providers.Anthropic), [Call("confirm", {})]
    app = FunctionAgent(llm=llama_index_model(api), tools=[confirm], streaming=False)
    run = app.run(QUESTION, memory=li.TieredChatMemory(store, scope="ana"))
    await anext(event async for event in run.stream_events() if isinstance(event, InputRequiredEvent))
    saved = run.ctx.to_dict()
    await run.cancel_run()
    assert FACT not in json.dumps(saved)

    run = app.run(ctx=Context.from_dict(app, saved))
    await run.ctx.store.set("memory", li.TieredChatMemory(store, scope="ana"))
    run.ctx.send_event(HumanResponseEvent())
    await run
    assert (copies_sent(api, FACT), api.thinking_sent()) == ([1, 1], [0, 0])
    assert stored(store, tier="episodic") == turn(QUESTION)


@pytest.mark.parametrize("host", ["middleware", "with_memory", "llama_index"])
async def test_a_memory_forgotten_within_a_turn_leaves_with_the_thinking_that_saw_it(
    host, serve, store, script
):
    api, fact = serve(providers.Anthropic), next(store.records(scope="ana"))
    script.replies = [TRACK, Call("forget", {"id": fact.id}), TRACK]
    if host == "llama_index":
        tools = [track, *li.memory_tools(store, scope="ana")]
        app = FunctionAgent(llm=llama_index_model(api), tools=tools, streaming=False)
        await app.run(QUESTION, memory=li.TieredChatMemory(store, scope="ana"))
    else:
        (agent if host == "middleware" else graph)(langchain_model(api), store).invoke(
            {"messages": QUESTION}, ANA
        )
    assert copies_sent(api, FACT) == [1, 1, 0, 0]
    assert api.thinking_sent() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("host", "model"),
    [
        *product(
            [caching.plain_sdk, caching.middleware, caching.with_memory], [caching.NEWER_GPT, caching.CLAUDE]
        ),
        *product([caching.simple_engine, caching.function_agent], [caching.OLDER_GPT]),
    ],
)
def test_most_of_a_chat_is_read_from_the_providers_cache(host, model, serve, store):
    requests = caching.chat(host, model, store, scope="ben")
    assert all(
        fact in json.dumps(each["messages"][-1]) for fact, each in zip(caching.FACTS, requests, strict=True)
    )
    assert caching.share_read(requests, store.count_tokens) >= (0.8 if model == caching.NEWER_GPT else 0.85)


def test_anthropics_caching_middleware_may_come_first(serve, store):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    api = serve(providers.Anthropic)
    stack = [AnthropicPromptCachingMiddleware(), lc.TieredMemoryMiddleware(store)]
    create_agent(langchain_model(api), middleware=stack).invoke({"messages": [*turn("Hi."), QUESTION]}, ANA)
    assert "cache_control" in api.requests[0]["messages"][1]["content"][-1]


@pytest.mark.parametrize(("files", "ours"), [(None, True), (["/AGENTS.md"], False)])
def test_our_cache_mark_yields_to_those_of_later_middleware(files, ours, serve, store):
    from deepagents import create_deep_agent

    api = serve(providers.Anthropic)
    app = create_deep_agent(
        langchain_model(api),
        middleware=[lc.TieredMemoryMiddleware(store)],
        memory=files,
        system_prompt=SYSTEM,
    )
    app.invoke({"messages": [*turn("Hi."), QUESTION]}, ANA)
    assert copies_sent(api, '"cache_control"') == [4]
    assert ("cache_control" in json.dumps(api.requests[0]["messages"][1])) == ours


@pytest.mark.parametrize("provider", [providers.OpenAI, providers.Anthropic])
async def test_llama_indexs_engines_and_agents_are_accepted(provider, serve, store, script):
    api = serve(provider)
    llm, memory = llama_index_model(api), li.TieredChatMemory(store, scope="ana")
    SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt=SYSTEM).chat(QUESTION)
    ContextChatEngine.from_defaults(Handbook(HANDBOOK), llm=llm, memory=memory).chat(QUESTION)
    app = FunctionAgent(
        llm=llm,
        tools=[track],
        system_prompt=SYSTEM,
        initial_state={"table": 9},
        streaming=provider is providers.OpenAI,
    )
    for _ in range(2):
        script.replies = [TRACK]
        await app.run(QUESTION, memory=memory)
    assert copies_sent(api, FACT) == [1] * 6
    assert copies_sent(api, track("7"))[-2:] == [1, 2]
    assert stored(store, tier="episodic") == turn(QUESTION) * 4
    if provider is providers.Anthropic:
        assert api.thinking_sent() == [0, 0, 0, 1, 0, 1]


async def test_a_stream_and_a_calls_keywords_reach_the_provider(serve, store):
    api = serve(providers.OpenAI)
    chat = lc.with_memory(langchain_model(api), store, scope="ana")
    assert "".join([chunk.text async for chunk in chat.astream(QUESTION, temperature=0.5)]) == "Noted."
    assert (api.requests[-1]["temperature"], copies_sent(api, FACT)) == (0.5, [1])


def test_plain_sdk_code_takes_the_messages_as_they_are(serve, store, script):
    from anthropic import Anthropic
    from openai import OpenAI

    gpt, claude = serve(providers.OpenAI), serve(providers.Anthropic)
    openai, anthropic = (
        OpenAI(base_url=gpt.url, api_key="unused"),
        Anthropic(base_url=claude.url, api_key="unused"),
    )
    chat, script.replies = store.conversation(scope="ana"), [""]
    for message in (QUESTION, f"{QUESTION} \ud83d"):
        reply = openai.chat.completions.create(
            model="gpt-4o-mini", messages=chat.messages(message, system=SYSTEM)
        )
        chat.record(message, reply.choices[0].message.content)
        reply = anthropic.messages.create(model="claude", max_tokens=99, messages=chat.messages(message))
        chat.record(message, reply.content)
    assert copies_sent(gpt, FACT) == copies_sent(claude, FACT) == [1, 1]
    assert chat.history()[-1] == {"role": "assistant", "content": "Noted."}
