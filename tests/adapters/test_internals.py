"""What each adapter's internals.py assumes of its framework. A failure here names what has moved."""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain.chat_models import init_chat_model
from langchain_core.runnables import RunnableLambda
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.memory import ChatMemoryBuffer

from langchain_tiered_memory import internals as langchain
from langchain_tiered_memory.splicing import is_model
from llama_index_tiered_memory import internals as llama_index
from tests.adapters.bots import Handbook
from tests.adapters.models import Call, LangChainModel, LlamaIndexModel, Script


def track(code: str = "") -> str:
    """Find the parcel."""
    return "In Porto."


def broken() -> str:
    """Fail."""
    raise ValueError


def test_langchain_marks_its_summary(script):
    summarize = SummarizationMiddleware(LangChainModel(script), trigger=("messages", 2), keep=("messages", 1))
    agent = create_agent(LangChainModel(script), middleware=[summarize])
    thread = agent.invoke({"messages": [("user", "One"), ("ai", "Two"), ("user", "Three")]})["messages"]
    assert list(map(langchain.is_injected, thread)) == [True, False, False]


def test_a_langchain_lambdas_function_can_be_replaced_in_a_copy():
    step = RunnableLambda(lambda number: number + 1)
    assert (langchain.with_result_changed(step, str).invoke(1), step.invoke(1)) == ("2", 2)


def test_langchain_hands_a_subclass_of_its_request_to_later_middleware(script):
    def amend(request):
        return {"messages": [*request.messages, ("user", "Amended.")]}

    first = wrap_model_call(
        lambda request, handler: handler(langchain.AmendedRequest.of(request, amend)), name="A"
    )
    second = wrap_model_call(lambda request, handler: handler(request.override(messages=[])), name="B")
    create_agent(LangChainModel(script), middleware=[first, second]).invoke({"messages": "Hello."})
    assert script.prompt == "Amended."


def test_a_model_that_is_chosen_for_each_call_is_a_model():
    assert is_model(init_chat_model())


async def watch(agent):
    """What a memory can learn of the run, each time that the agent reads it."""
    seen = []

    class Watching(ChatMemoryBuffer):
        async def aget(self, *given, **keywords):
            run = await llama_index.Run.using(self)
            seen.append(
                (await run.observations(), len(await run.scratchpad()), await run.drops_system_message())
            )
            return await super().aget(*given, **keywords)

    memory = Watching.from_defaults()
    await agent.run("Where is it?", memory=memory)
    assert await llama_index.Run.using(memory) is None
    return seen, [message.content for message in memory.get_all()]


async def test_a_llama_index_agent_keeps_its_tool_calls_and_its_scratchpad_in_its_context():
    model = LlamaIndexModel(Script(Call("broken", {}), Call("track", {})))
    seen, _ = await watch(FunctionAgent(llm=model, tools=[track, broken]))
    assert seen[:3] == [([], 0, False), ([], 2, False), ([("track", "In Porto.")], 4, False)]


async def test_react_puts_its_trace_and_drops_a_system_message():
    model = LlamaIndexModel(Script(Call("track", {}), "Porto."))
    seen, texts = await watch(AgentWorkflow([ReActAgent(llm=model, tools=[track])]))
    assert (seen[0][2], llama_index.react_answer(texts[-1])) == (True, "Porto.")


async def test_code_act_reports_its_results_in_known_words():
    seen, texts = await watch(CodeActAgent(track, llm=LlamaIndexModel(Script("<execute>1</execute>"))))
    assert (seen[0][2], list(map(llama_index.is_code_result, texts))) == (True, [False, False, True, False])


async def test_agents_hand_off_with_a_known_tool(script):
    agents = [FunctionAgent(name=name, description=name, llm=LlamaIndexModel(script)) for name in "ab"]
    tools = await AgentWorkflow(agents, root_agent="a").get_tools("a")
    assert [tool.metadata.name for tool in tools] == [llama_index.HANDOFF]


def test_a_context_engine_with_no_documents_answers_in_known_words(script):
    engine = ContextChatEngine.from_defaults(Handbook(), llm=LlamaIndexModel(script))
    assert (engine.chat("Hello.").response, script.prompts) == (llama_index.EMPTY_RESPONSE, [])
