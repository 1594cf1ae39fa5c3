"""TieredChatMemory in LlamaIndex's engines and agents."""

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.workflow import Context
from pydantic import BaseModel

from llama_index_tiered_memory import TieredChatMemory, TieredMemoryBlock
from tests.adapters.bots import HANDBOOK, Handbook, code_agent
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn
from tests.adapters.models import Call, LlamaIndexModel, ModelDownError, Script

WAYS = ["chat", "achat", "stream_chat", "astream_chat"]


def simple(llm, memory):
    return SimpleChatEngine.from_defaults(llm=llm, memory=memory)


def context(llm, memory, pages=(HANDBOOK,)):
    return ContextChatEngine.from_defaults(Handbook(*pages), llm=llm, memory=memory)


def condense_plus_context(llm, memory):
    return CondensePlusContextChatEngine.from_defaults(Handbook(HANDBOOK), llm=llm, memory=memory)


def condense_question(llm, memory):
    answering = RetrieverQueryEngine.from_args(Handbook(HANDBOOK), llm=llm)
    return CondenseQuestionChatEngine.from_defaults(answering, llm=llm, memory=memory)


async def chat(engine, way, message):
    response = getattr(engine, way)(message)
    if way.startswith("a"):
        response = await response
    if way == "stream_chat":
        list(response.response_gen)
    if way == "astream_chat":
        [_ async for _ in response.async_response_gen()]


@pytest.fixture
def memory(store):
    return TieredChatMemory(store=store, scope="ana")


def said(role, text, **fields):
    return ChatMessage(role=role, content=text, additional_kwargs=fields)


def tool_step(id, arguments):
    call = {"id": id, "function": {"name": "track", "arguments": arguments}}
    return [said("assistant", None, tool_calls=[call]), said("tool", f"Result {id}", tool_call_id=id)]


def roles(messages):
    return [message.role.value for message in messages]


def test_it_is_a_memory_that_holds_the_block(store):
    memory = TieredChatMemory.from_defaults(store=store, session_id="one")
    assert isinstance(memory, Memory)
    assert memory.session_id == "one"
    assert [type(block) for block in memory.memory_blocks] == [TieredMemoryBlock]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [simple, context, condense_plus_context, condense_question])
async def test_every_engine_recalls_and_stores_each_turn_at_once(make, way, store, memory, script):
    know(store)
    engine = make(LlamaIndexModel(script), memory)
    await chat(engine, way, "Trains run late.")
    assert stored(store, tier="episodic") == turn("Trains run late.")

    await chat(engine, way, QUESTION)
    assert stored(store, tier="episodic") == turn("Trains run late.") + turn(QUESTION)
    prompt = str(script.prompts[-2 if make is condense_question else -1])  # it shows memory only to condense
    assert [prompt.count(text) for text in (FACT, "Trains run late.", QUESTION)] == [1, 1, 1]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("way", WAYS[2:])
@pytest.mark.parametrize("make", [simple, context])
async def test_a_broken_stream_leaves_nothing_and_can_be_retried(make, way, store, memory):
    script = Script("Cut BREAK off.")
    engine = make(LlamaIndexModel(script), memory)
    with pytest.raises(ModelDownError):
        await chat(engine, way, FACT)
    assert stored(store) == []
    await chat(engine, way, FACT)
    assert script.prompt.count(FACT) == 1
    assert stored(store) == turn(FACT)


@pytest.mark.parametrize("way", WAYS)
async def test_an_empty_response_is_no_turn(way, store, memory, script):
    await chat(context(LlamaIndexModel(script), memory, pages=()), way, FACT)
    assert stored(store) == []
    assert memory.get_all() == []


def test_the_history_is_verbatim_where_it_is_no_template(memory, script):
    engine = simple(LlamaIndexModel(script), memory)
    engine.chat('Fix f"{name}"')
    engine.chat("Thanks.")
    assert script.prompts[-1][0] == ("user", 'Fix f"{name}"')


def test_a_history_given_by_the_caller_is_shown_and_not_stored_again(store, memory, script):
    know(store)
    engine = simple(LlamaIndexModel(script), memory)
    engine.chat(QUESTION)
    engine.chat(QUESTION, chat_history=[said("system", "Be brief."), *memory.get()])
    assert script.roles == ["system", "user", "assistant", "user"]
    assert script.prompt.count(FACT) == 1
    assert stored(store, tier="episodic") == turn(QUESTION) * 2


async def test_reset_ends_the_session_and_wipes_nothing(store, memory, script):
    engine = simple(LlamaIndexModel(script), memory)
    engine.chat(FACT)
    engine.reset()
    assert engine.chat_history == []
    engine.chat(QUESTION)
    assert FACT in block_in(script.prompt)
    await memory.areset()
    assert await memory.aget_all() == []


def test_a_cleared_scope_leaves_nothing_in_the_prompt(store, memory):
    memory.put_messages([said("user", FACT), *tool_step("a", "{}"), said("assistant", "Noted.")])
    assert roles(memory.get(input=QUESTION)) == ["user", "assistant", "tool", "assistant"]
    store.clear(scope="ana")
    assert memory.get(input=QUESTION) == []


def test_tool_calls_count_against_the_budget_and_go_with_their_results(store):
    memory = TieredChatMemory(store, scope="ana", history_budget=300)
    memory.put_messages([said("user", "One"), *tool_step("a", "{}"), said("assistant", "Done")])
    memory.put_messages([said("user", "Two"), *tool_step("b", "word " * 2_000), said("assistant", "Done")])
    assert roles(memory.get_all()) == ["user", "assistant", "tool", "assistant", "user", "assistant"]

    memory.put_messages([said("user", "Three"), *tool_step("c", "word " * 2_000)])
    assert roles(memory.get_all()) == ["user", "assistant", "tool"]  # an open turn stays whole


async def test_react_stores_no_reasoning(store, memory):
    def look() -> str:
        """Look it up."""
        return "Thought: a trap\nAnswer: not this"

    know(store)
    script = Script(Call("look", {}), "Yes.")
    agent = ReActAgent(llm=LlamaIndexModel(script), tools=[look])
    await agent.run(user_msg=QUESTION, memory=memory)
    assert FACT in script.prompts[-1][1][1]
    assert stored(store, tier="episodic") == turn(QUESTION, "Yes.")


async def test_a_handoff_is_one_turn_and_the_workflows_state_is_not_the_users_words(store, memory):
    know(store)
    script = Script(Call("handoff", {"to_agent": "chef", "reason": "Food"}))
    agents = [
        FunctionAgent(name=name, description=name, llm=LlamaIndexModel(script)) for name in ("desk", "chef")
    ]
    await AgentWorkflow(agents, root_agent="desk", initial_state={"table": 9}).run(
        user_msg=QUESTION, memory=memory
    )
    assert script.roles == ["user", "assistant", "tool"]
    assert FACT in script.prompt
    assert stored(store) == [(None, FACT), *turn(QUESTION)]


@pytest.mark.filterwarnings("ignore:Skipping serialization")
async def test_an_agents_context_can_be_saved_and_given_its_memory_again(store, memory, script):
    agent = FunctionAgent(llm=LlamaIndexModel(script))
    context = Context(agent)
    await agent.run(user_msg=FACT, memory=memory, ctx=context)
    await agent.run(user_msg=QUESTION, memory=memory, ctx=Context.from_dict(agent, context.to_dict()))
    assert stored(store) == turn(FACT) + turn(QUESTION)


def test_what_a_code_agents_code_prints_is_not_the_users_words(store):
    know(store)
    script = Script("Let me see. <execute>print(1)</execute>", "Yes.")
    bot = code_agent(store, script, scope="ana")
    bot.ask(QUESTION)
    assert [sum(FACT in text for _, text in prompt) for prompt in script.prompts] == [1, 1]
    assert stored(store, tier="episodic") == turn(QUESTION, "Yes.")
    assert stored(store, tier="working") == [("tool:execute", "It printed 8.")]
    bot.ask("Thanks.")
    assert script.sides == "suauau"


async def test_structured_output_sees_the_whole_answer(store, memory):
    class Verdict(BaseModel):
        safe: bool

    answer = " ".join(f"Line {number}." for number in range(1_700)) + " So it is unsafe."
    script = Script(answer, Call("Verdict", {"safe": False}))
    result = await FunctionAgent(llm=LlamaIndexModel(script), output_cls=Verdict).run(QUESTION, memory=memory)
    assert result.structured_response == {"safe": False}
    assert answer in script.prompt
    assert store.count_tokens(memory.get_all()[-1].content) < 3_000


def test_a_forgotten_turn_leaves_a_history_that_the_caller_once_set(store, memory, script):
    engine = simple(LlamaIndexModel(script), memory)
    engine.chat(FACT)
    engine.chat(
        "I live in Porto.", chat_history=[*memory.get_all(), said("user", "Hi"), said("assistant", "Hi")]
    )
    store.clear(scope="ana")
    engine.chat(QUESTION)
    assert script.prompt == f"Hi\nHi\n{QUESTION}"


def test_what_a_memory_tool_found_is_not_shown_in_later_turns(memory):
    call = {"id": "a", "function": {"name": "search_memory", "arguments": "{}"}}
    found = [said("assistant", None, tool_calls=[call]), said("tool", FACT, tool_call_id="a")]
    memory.put_messages([said("user", "Look it up."), *found, said("assistant", "Done.")])
    assert roles(memory.get_all()) == ["user", "assistant"]
