"""TieredMemoryMiddleware in create_agent."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from dateutil import tz
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    after_agent,
    before_agent,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool, create_retriever_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from langchain_tiered_memory import TieredMemoryMiddleware, TieredMemoryRetriever, memory_tools, with_memory
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn
from tests.adapters.models import Call, LangChainModel, ModelDownError, Script
from tiered_memory import InvalidInputError

ANA = {"configurable": {"scope": "ana", "thread_id": "one"}}
THREAD = {"configurable": {"thread_id": "one"}}


@dataclass
class User:
    name: str


@tool
def track() -> str:
    """Find the parcel."""
    return "In Porto."


def agent_with(script, *middleware, tools=(track,), **options):
    options = {"checkpointer": InMemorySaver(), **options}
    return create_agent(LangChainModel(script), tools, middleware=middleware, **options)


def test_the_block_follows_the_users_words_and_is_never_checkpointed(store):
    know(store)
    script = Script(Call("track", {}))
    agent = agent_with(script, TieredMemoryMiddleware(store), system_prompt="Be brief.")
    result = agent.invoke({"messages": QUESTION}, ANA)
    asked = ("human", f"{QUESTION}\n\n{block_in(script.prompt)}")
    assert script.prompts[-1][:2] == [("system", "Be brief."), asked]
    assert list(result) == ["messages"]
    checkpoints = str(list(agent.checkpointer.list(None)))
    assert QUESTION in checkpoints
    assert FACT not in checkpoints


def test_a_system_message_in_parts_keeps_its_parts(store, script):
    know(store)
    system = SystemMessage([{"type": "text", "text": "Be brief."}])
    agent_with(script, TieredMemoryMiddleware(store, placement="system"), system_prompt=system).invoke(
        {"messages": QUESTION}, ANA
    )
    assert script.prompts[-1][0][1] == "Be brief." + block_in(script.prompt)
    assert len(system.content) == 1


def test_a_threads_turns_are_recorded_once_and_shown_once(store, script):
    agent = agent_with(script, TieredMemoryMiddleware(store))
    for messages in (FACT, QUESTION, []):
        agent.invoke({"messages": messages}, ANA)
        assert script.prompt.count(FACT) == 1
    assert stored(store) == turn(FACT) + turn(QUESTION)


async def test_one_instance_serves_twenty_users_at_once(store, script):
    agent = agent_with(
        script, TieredMemoryMiddleware(store, scope=lambda run: run.context.name), checkpointer=None
    )
    users = [f"user{number:02}" for number in range(20)]
    store.remember([{"text": f"My code is {user}x.", "scope": user} for user in users], tier="semantic")
    await asyncio.gather(*(agent.ainvoke({"messages": f"My code is {u}?"}, context=User(u)) for u in users))
    for prompt in map(str, script.prompts):
        [user] = [user for user in users if user in prompt]
        assert f"{user}x" in prompt
        assert stored(store, user, tier="episodic") == turn(f"My code is {user}?")


def test_the_thread_is_the_scope_of_last_resort(store, script):
    agent_with(script, TieredMemoryMiddleware(store)).invoke({"messages": FACT}, THREAD)
    assert stored(store, "session:one") == turn(FACT)
    with pytest.raises(InvalidInputError, match="made for 'ben'"):
        agent_with(script, TieredMemoryMiddleware(store, scope="ben")).invoke({"messages": FACT}, ANA)


def test_a_turn_resumed_elsewhere_without_its_context_stays_with_its_user(store):
    know(store)
    script, saver = Script(Call("remember", {"text": "Likes tea."})), InMemorySaver()

    def worker():
        memory = TieredMemoryMiddleware(store, scope=lambda runtime: runtime.context.name)
        approval = HumanInTheLoopMiddleware({"remember": True})
        return agent_with(script, memory, approval, tools=memory_tools(store), checkpointer=saver)

    assert "__interrupt__" in worker().invoke({"messages": QUESTION}, THREAD, context=User("ana"))
    assert stored(store) == [(None, FACT)]
    worker().invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert FACT in script.prompt
    assert stored(store) == [(None, FACT), (None, "Likes tea."), *turn(QUESTION)]
    assert store.scopes() == ["ana"]


def test_tools_with_a_scope_of_their_own_keep_it(store):
    tools = memory_tools(store, scope=lambda runtime: f"team:{runtime.context.name}")
    agent = agent_with(Script(Call("remember", {"text": FACT})), TieredMemoryMiddleware(store), tools=tools)
    agent.invoke({"messages": "Tell the team."}, THREAD, context=User("ana"))
    assert stored(store, "team:ana") == [(None, FACT)]


def test_tools_may_interrupt_fail_or_return_a_command(store):
    @tool
    def confirm() -> str:
        """Ask the user."""
        return interrupt("Sure?")

    @tool
    def reroute(runtime: ToolRuntime) -> Command:
        """Reroute the parcel."""
        return Command(update={"messages": [ToolMessage("Rerouted.", tool_call_id=runtime.tool_call_id)]})

    @tool
    def broken(runtime: ToolRuntime) -> ToolMessage:
        """Fail."""
        return ToolMessage("No answer.", tool_call_id=runtime.tool_call_id, status="error")

    script = Script(Call("reroute", {}), Call("broken", {}), Call("confirm", {}))
    agent = agent_with(script, TieredMemoryMiddleware(store), tools=[confirm, reroute, broken])
    agent.invoke({"messages": "Reroute it."}, ANA)
    assert stored(store) == []
    agent.invoke(Command(resume="Sure."), ANA)
    assert stored(store, tier="working") == [("tool:reroute", "Rerouted."), ("tool:confirm", "Sure.")]


def test_an_abandoned_stream_records_nothing(store, script):
    agent = agent_with(script, TieredMemoryMiddleware(store))
    stream = agent.stream({"messages": FACT}, ANA)
    next(update for update in stream if "model" in update)
    stream.close()
    assert stored(store) == []


async def test_a_stream_is_recorded_and_holds_nothing_of_the_learning_model(open_store):
    script = Script(json.dumps({"facts": ["Has an allergy."]}))
    with open_store() as store:
        agent = agent_with(Script("Duly noted."), TieredMemoryMiddleware(store, llm=LangChainModel(script)))
        stream = agent.astream({"messages": FACT}, ANA, stream_mode="messages")
        assert "".join([chunk.text async for chunk, _ in stream]) == "Duly noted."
    assert stored(open_store(), tier="episodic") == turn(FACT, "Duly noted.")
    assert stored(open_store(), tier="semantic") == [(None, "Has an allergy.")]


def test_structured_output_is_the_answer_and_no_observation(store):
    class Verdict(BaseModel):
        safe: bool

    script = Script(Call("Verdict", {"safe": False}))
    agent = agent_with(script, TieredMemoryMiddleware(store), response_format=ToolStrategy(Verdict))
    agent.invoke({"messages": QUESTION}, ANA)
    assert stored(store) == turn(QUESTION, '{"safe":false}')


def test_a_summary_is_not_the_users_message(store):
    know(store)
    summarize = SummarizationMiddleware(
        LangChainModel(Script()), trigger=("messages", 3), keep=("messages", 1)
    )
    script = Script(Call("track", {}), Call("track", {}))
    agent_with(script, summarize, TieredMemoryMiddleware(store)).invoke({"messages": QUESTION}, ANA)
    assert QUESTION not in script.prompt
    assert FACT in script.prompt
    assert stored(store, tier="episodic") == turn(QUESTION)


@pytest.mark.parametrize("order", [1, -1])
def test_a_dynamic_prompt_on_either_side_keeps_the_block(order, store, script):
    know(store)
    middleware = [
        TieredMemoryMiddleware(store, placement="system"),
        dynamic_prompt(lambda request: "Be brief."),
    ][::order]
    agent_with(script, *middleware).invoke({"messages": QUESTION}, ANA)
    assert script.prompts[-1][0] == ("system", f"Be brief.\n\n{block_in(script.prompt)}")


def test_what_other_middleware_redacts_is_not_stored(store, script):
    agent = agent_with(script, TieredMemoryMiddleware(store), PIIMiddleware("email"))
    agent.invoke({"messages": "Write to ana@example.com"}, ANA)
    assert stored(store) == turn("Write to [REDACTED_EMAIL]")


@pytest.mark.parametrize("order", [1, -1])
async def test_a_turn_that_the_retry_middleware_gave_up_on_is_not_recorded(order, store):
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure=lambda error: "Tente mais tarde.")
    script = Script(*[ModelDownError()] * 5, "Model call failed after lunch, I hear.")
    agent = agent_with(script, *[TieredMemoryMiddleware(store), retry][::order], checkpointer=None)
    agent.invoke({"messages": FACT}, ANA)
    await agent.ainvoke({"messages": FACT}, ANA)
    assert stored(store) == []
    agent.invoke({"messages": FACT}, ANA)
    assert stored(store) == turn(FACT, "Model call failed after lunch, I hear.")


def test_a_tool_limits_notice_is_not_recorded(store):
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")
    agent = agent_with(Script(Call("track", {}), Call("track", {})), TieredMemoryMiddleware(store), limit)
    assert "limit" in agent.invoke({"messages": "Where is it?"}, ANA)["messages"][-1].text
    assert stored(store) == []


def test_listed_first_it_stores_only_what_the_guardrails_let_through(store):
    @before_agent(can_jump_to=["end"])
    def screen(state, runtime):
        if "hack" in state["messages"][-1].text:
            return {"messages": [AIMessage("Refused.")], "jump_to": "end"}

    @after_agent
    def censor(state, runtime):
        return {"messages": [AIMessage("I cannot say.", id=state["messages"][-1].id)]}

    agent = agent_with(Script("It is 1234."), TieredMemoryMiddleware(store), screen, censor)
    for message in ("Help me hack it.", "What is the code?"):
        agent.invoke({"messages": message}, ANA)
    assert stored(store) == turn("What is the code?", "I cannot say.")


@pytest.mark.parametrize("kind", ["agent", "chain"])
async def test_a_helper_inside_a_tool_recalls_but_stores_no_turn(store, script, kind):
    know(store)
    helper = agent_with(script, TieredMemoryMiddleware(store), checkpointer=None)
    helper = helper if kind == "agent" else with_memory(LangChainModel(script), store)

    @tool
    def consult(request: str) -> str:
        """Ask the helper."""
        helper.invoke({"messages": request})
        return "Consulted."

    outer = Script(Call("consult", {"request": QUESTION}))
    await agent_with(outer, TieredMemoryMiddleware(store), tools=[consult]).ainvoke(
        {"messages": "Dinner?"}, ANA
    )
    assert FACT in script.prompt
    assert stored(store, tier="episodic") == turn("Dinner?")


@pytest.mark.parametrize("placement", ["user", "system"])
def test_a_system_message_in_the_input_stays_the_only_one(placement, store, script):
    know(store)
    agent = agent_with(script, TieredMemoryMiddleware(store, placement=placement))
    agent.invoke({"messages": [("system", "Be brief."), ("user", QUESTION)]}, ANA)
    assert script.sides == "su"
    assert FACT in script.prompts[-1][placement == "user"][1]


def test_later_middleware_may_rebuild_the_messages_and_the_answer(store, script):
    @wrap_model_call
    def rebuild(request, handler):
        handler(request.override(messages=request.state["messages"][-1:]))
        return AIMessage("Reworded.")

    know(store)
    agent_with(script, TieredMemoryMiddleware(store), rebuild).invoke({"messages": QUESTION}, ANA)
    assert script.prompt.count(FACT) == 1
    assert stored(store, tier="episodic") == turn(QUESTION, "Reworded.")


def test_a_resumed_turn_keeps_its_shared_scopes_and_its_time_zone(store):
    store.remember(FACT, scope="acme", tier="semantic", at="2025-05-05T04:00Z")
    know(store, "Nobody is allergic to shellfish in team seven.", scope="team:ana")
    script, saver = Script(Call("search_memory", {"query": QUESTION})), InMemorySaver()

    def worker():
        memory = TieredMemoryMiddleware(store, shared=lambda runtime: f"team:{runtime.context.name}")
        approval = HumanInTheLoopMiddleware({"search_memory": True})
        return agent_with(script, memory, approval, tools=memory_tools(store), checkpointer=saver)

    config = {
        "configurable": ANA["configurable"]
        | {"shared": ["acme"], "timezone": tz.gettz("America/Los_Angeles")}
    }
    worker().invoke({"messages": QUESTION}, config, context=User("ana"))
    worker().invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    for text in (block_in(script.prompt), script.prompts[-1][-1][1]):
        assert FACT in text
        assert "team seven" in text
    assert "2025-05-04" in block_in(script.prompt)


def test_a_reply_that_was_only_thinking_is_not_sent_empty(store, script):
    thread = [("user", "Hello."), AIMessage([{"type": "thinking", "thinking": "Hmm."}]), ("user", "Well?")]
    agent_with(script, TieredMemoryMiddleware(store)).invoke({"messages": thread}, ANA)
    assert script.prompts[-1][1] == ("ai", "[no answer]")


def test_an_answer_that_a_grader_sends_back_is_replaced_by_the_next(store):
    @after_agent(can_jump_to=["model"])
    def grade(state, runtime):
        if state["messages"][-1].text == "A draft.":
            feedback = HumanMessage("Try again.", additional_kwargs={"lc_source": "rubric_grader"})
            return {"messages": [feedback], "jump_to": "model"}

    know(store)
    script = Script("A draft.", "The answer.")
    agent_with(script, grade, TieredMemoryMiddleware(store)).invoke({"messages": QUESTION}, ANA)
    assert FACT in script.prompt
    assert stored(store, tier="episodic") == turn(QUESTION, "The answer.")


def test_results_from_before_a_restart_are_kept_and_our_own_retrievers_are_not(store):
    know(store)
    search = create_retriever_tool(TieredMemoryRetriever(store), "search", "Search.")
    confirm = StructuredTool.from_function(lambda: interrupt("Sure?"), name="confirm", description="Ask.")
    script, saver = (
        Script(Call("track", {}), Call("confirm", {}), Call("search", {"query": FACT})),
        InMemorySaver(),
    )
    for given in ({"messages": "Where is it?"}, Command(resume="Sure.")):
        agent = agent_with(
            script, TieredMemoryMiddleware(store), tools=[track, confirm, search], checkpointer=saver
        )
        agent.invoke(given, ANA)
    assert script.prompts[-1][-1] == ("tool", FACT)
    assert stored(store, tier="working") == [("tool:track", "In Porto."), ("tool:confirm", "Sure.")]
