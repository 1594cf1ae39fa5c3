"""Every way to add memory to a chat, behind one interface."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from langchain.agents import create_agent
from langchain_classic.chains import ConversationChain
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters.models import LangChainModel, LlamaIndexModel

PIXELS = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
HANDBOOK = "Lunch is served at noon."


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
    return Bot(
        memory,
        lambda text: agent.invoke({"messages": [("user", text)]}),
        lambda text: agent.ainvoke({"messages": [("user", text)]}),
        langchain_parts,
    )


def simple_engine(store, script, **options):
    memory = li.TieredChatMemory(store=store, **options)
    engine = SimpleChatEngine.from_defaults(llm=LlamaIndexModel(script), memory=memory)
    return Bot(memory, engine.chat, engine.achat)


def context_engine(store, script, **options):
    memory = li.TieredChatMemory(store=store, **options)
    engine = ContextChatEngine.from_defaults(Handbook(HANDBOOK), llm=LlamaIndexModel(script), memory=memory)
    return Bot(memory, engine.chat, engine.achat)


def function_agent(store, script, tools=(), **options):
    return _running(FunctionAgent(llm=LlamaIndexModel(script), tools=list(tools)), store, options)


def react_agent(store, script, tools=(), **options):
    return _running(ReActAgent(llm=LlamaIndexModel(script), tools=list(tools)), store, options)


def agent_workflow(store, script, tools=(), **options):
    return _running(
        AgentWorkflow([ReActAgent(llm=LlamaIndexModel(script), tools=list(tools))]), store, options
    )


def _running(agent, store, options):
    memory = li.TieredChatMemory(store=store, **options)

    async def run(text):
        return await agent.run(user_msg=text, memory=memory)

    return Bot(memory, lambda text: asyncio.run(run(text)), run, llama_index_parts)


AGENTS = [langchain_agent, function_agent, react_agent, agent_workflow]
BOTS = [classic_chain, bare_model, lcel_chain, simple_engine, context_engine, *AGENTS[:-1]]
