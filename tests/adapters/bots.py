"""Every way to add memory to a chat, behind one interface."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from uuid import uuid4

from langchain.agents import create_agent
from langchain_classic.chains import ConversationChain, LLMChain
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters.models import LangChainModel, LlamaIndexModel
from tiered_memory.conversation.text import text_of

PIXELS = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
HANDBOOK = "Lunch is served at noon."
SYSTEM = "Be brief."


class Handbook(BaseRetriever):
    def __init__(self, *pages):
        super().__init__()
        self.pages = pages

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=page), score=1) for page in self.pages]


@dataclass
class Bot:
    memory: object
    ask: Callable
    aask: Callable
    with_picture: Callable | None = None  # from a text to a message of parts, if the framework takes one


def langchain_parts(text):
    return [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}},
    ]


def llama_index_parts(text):
    return ChatMessage(blocks=[TextBlock(text=text), ImageBlock(image=PIXELS.encode())])


def classic_chain(store, script, **options):
    memory = lc.TieredChatMemory(store=store, **options)
    chain = ConversationChain(llm=LangChainModel(script), memory=memory)
    return Bot(memory, chain.invoke, chain.ainvoke)


def classic_chat_chain(store, script, **options):
    memory = lc.TieredChatMemory(store=store, return_messages=True, **options)
    prompt = ChatPromptTemplate([("system", SYSTEM), MessagesPlaceholder("history"), ("user", "{input}")])
    chain = LLMChain(llm=LangChainModel(script), prompt=prompt, memory=memory)
    return Bot(memory, chain.invoke, chain.ainvoke)


def plain_sdk(store, script, **options):
    chat = store.conversation(**options)

    def ask(message):
        sent = chat.messages(message, system=SYSTEM)
        chat.record(message, script.answer([(each["role"], text_of(each["content"])) for each in sent]))

    return Bot(chat, ask, lambda message: asyncio.to_thread(ask, message), langchain_parts)


def chain_without_slots(store, script, **options):
    prompt = ChatPromptTemplate([("system", SYSTEM), ("placeholder", "{messages}")])
    return _taking_messages(lc.with_memory(prompt | LangChainModel(script), store=store, **options))


def checkpointed_agent(store, script, tools=(), **options):
    memory = lc.TieredMemoryMiddleware(store=store, **options)
    agent = create_agent(
        LangChainModel(script), tools, system_prompt=SYSTEM, middleware=[memory], checkpointer=InMemorySaver()
    ).with_config(configurable={"thread_id": uuid4().hex})
    return _taking_messages(agent, memory)


def bare_model(store, script, **options):
    model = lc.with_memory(LangChainModel(script), store=store, **options)
    return Bot(model, model.invoke, model.ainvoke, lambda text: [("user", langchain_parts(text))])


def lcel_chain(store, script, **options):
    prompt = ChatPromptTemplate([("system", "{memory}"), ("placeholder", "{history}"), ("user", "{input}")])
    chain = lc.with_memory(prompt | LangChainModel(script), store=store, **options)
    return Bot(
        chain,
        lambda text: chain.invoke({"input": text}),
        lambda text: chain.ainvoke({"input": text}),
        langchain_parts,
    )


def langchain_agent(store, script, tools=(), **options):
    memory = lc.TieredMemoryMiddleware(store=store, **options)
    agent = create_agent(LangChainModel(script), tools, middleware=[memory])
    return _taking_messages(agent, memory)


def simple_engine(store, script, **options):
    memory = li.TieredChatMemory(store=store, **options)
    engine = SimpleChatEngine.from_defaults(llm=LlamaIndexModel(script), memory=memory, system_prompt=SYSTEM)
    return Bot(memory, engine.chat, engine.achat)


def context_engine(store, script, **options):
    memory = li.TieredChatMemory(store=store, **options)
    engine = ContextChatEngine.from_defaults(Handbook(HANDBOOK), llm=LlamaIndexModel(script), memory=memory)
    return Bot(memory, engine.chat, engine.achat)


def condensing_engine(store, script, **options):
    memory = li.TieredChatMemory(store=store, **options)
    engine = CondensePlusContextChatEngine.from_defaults(
        Handbook(HANDBOOK), llm=LlamaIndexModel(script), memory=memory, skip_condense=True
    )
    return Bot(memory, engine.chat, engine.achat)


def function_agent(store, script, tools=(), **options):
    agent = FunctionAgent(llm=LlamaIndexModel(script), tools=list(tools), system_prompt=SYSTEM)
    return _running(agent, store, options)


def code_agent(store, script, **options):
    def execute(code: str) -> str:
        """Pretend to run code."""
        return f"It printed {len(code)}."

    return _running(CodeActAgent(execute, llm=LlamaIndexModel(script)), store, options)


def react_agent(store, script, tools=(), **options):
    return _running(ReActAgent(llm=LlamaIndexModel(script), tools=list(tools)), store, options)


def agent_workflow(store, script, tools=(), **options):
    return _running(
        AgentWorkflow([ReActAgent(llm=LlamaIndexModel(script), tools=list(tools))]), store, options
    )


def _taking_messages(agent, memory=None):
    return Bot(
        memory or agent,
        lambda text: agent.invoke({"messages": [("user", text)]}),
        lambda text: agent.ainvoke({"messages": [("user", text)]}),
        langchain_parts,
    )


def _running(agent, store, options):
    memory = li.TieredChatMemory(store=store, **options)

    async def run(text):
        return await agent.run(user_msg=text, memory=memory)

    return Bot(memory, lambda text: asyncio.run(run(text)), run, llama_index_parts)


AGENTS = [langchain_agent, function_agent, react_agent, agent_workflow]
BOTS = [classic_chain, bare_model, lcel_chain, simple_engine, context_engine, *AGENTS[:-1]]
# Those that send a system prompt of their own and the earlier turns, as a list of messages.
CHATS = [
    plain_sdk,
    classic_chat_chain,
    chain_without_slots,
    checkpointed_agent,
    simple_engine,
    context_engine,
    condensing_engine,
    function_agent,
    react_agent,
    code_agent,
]
ONE_FOR_EACH_CLASS = [classic_chain, lcel_chain, langchain_agent, context_engine]
