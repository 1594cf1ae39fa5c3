"""How much of each request repeats the start of the one before, and so can be read from a provider's cache.

A chat has 20 turns and a system prompt of 1,500 tokens, and each turn recalls other facts.
"""

import argparse
import asyncio
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import SimpleChatEngine

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from benchmarks.common import table
from tests.adapters.models import LangChainModel, LlamaIndexModel, Script
from tiered_memory import TieredMemory

THINGS = re.findall(
    r"\w+",
    "bicycle kayak passport violin telescope camera tent laptop umbrella guitar "
    "ladder drill suitcase helmet piano printer skateboard toolbox blender projector",
)
FACTS = [f"I keep my {thing} in locker {number}." for number, thing in enumerate(THINGS, 101)]
MESSAGES = [f"In which locker do I keep my {thing}?" for thing in THINGS]
SYSTEM = " ".join(f"Rule {number}: answer politely, and never guess." for number in range(137))
SENTENCE = "Here is some further advice, set out at length."  # 11 tokens
ANSWER = " ".join([SENTENCE] * 14)

RECALLED = 3  # the facts are so alike that the default would recall them all, on every turn

Ask = Callable[[str], object]


def plain_sdk(store: TieredMemory, script: Script, options: dict[str, Any]) -> Ask:
    conversation = store.conversation(**options)

    def ask(message: str) -> None:
        sent = conversation.messages(message, system=SYSTEM)
        conversation.record(message, script.answer([(each["role"], each["content"]) for each in sent]))

    return ask


def middleware(store: TieredMemory, script: Script, options: dict[str, Any]) -> Ask:
    memory = [lc.TieredMemoryMiddleware(store, **options)] if options else []
    agent = create_agent(
        LangChainModel(script), system_prompt=SYSTEM, middleware=memory, checkpointer=InMemorySaver()
    )
    return lambda message: agent.invoke({"messages": message}, {"configurable": {"thread_id": "one"}})


def with_memory(store: TieredMemory, script: Script, options: dict[str, Any]) -> Ask:
    prompt = ChatPromptTemplate([("system", SYSTEM), ("user", "{input}")])
    return lc.with_memory(prompt | LangChainModel(script), store, **options).invoke


def simple_engine(store: TieredMemory, script: Script, options: dict[str, Any]) -> Ask:
    memory = li.TieredChatMemory(store, **options)
    return SimpleChatEngine.from_defaults(
        llm=LlamaIndexModel(script), memory=memory, system_prompt=SYSTEM
    ).chat


def agent_of(kind: type[FunctionAgent | ReActAgent]) -> Callable[..., Ask]:
    def host(store: TieredMemory, script: Script, options: dict[str, Any]) -> Ask:
        agent = kind(llm=LlamaIndexModel(script), system_prompt=SYSTEM, streaming=False)
        memory = li.TieredChatMemory(store, **options)

        async def run(message: str) -> None:
            await agent.run(message, memory=memory)

        return lambda message: asyncio.run(run(message))

    return host


HOSTS = {
    "conversation.messages": plain_sdk,
    "TieredMemoryMiddleware": middleware,
    "with_memory": with_memory,
    "SimpleChatEngine": simple_engine,
    "FunctionAgent": agent_of(FunctionAgent),
    "ReActAgent": agent_of(ReActAgent),
}


def chat(host: str, store: TieredMemory, answer: str = ANSWER, **options: Any) -> list[str]:
    """Each request of one chat, as text."""
    scope = f"{host} {options} {len(answer)}"
    store.remember(FACTS, scope=scope, tier="semantic")
    return requests(
        lambda script: HOSTS[host](store, script, {"scope": scope, "k": RECALLED, **options}), answer
    )


def requests(make: Callable[[Script], Ask], answer: str) -> list[str]:
    script = Script(*[answer] * len(MESSAGES))
    ask = make(script)
    for message in MESSAGES:
        ask(message)
    return ["\n".join(f"{role}: {text}" for role, text in prompt) for prompt in script.prompts]


def repeated(sent: Sequence[str], size: Callable[[str], int] = len) -> float:
    """The share of the requests after the first that repeats the start of the request before."""
    shared = sum(size(os.path.commonprefix(both)) for both in pairwise(sent))  # noqa: RUF071
    return shared / sum(map(size, sent[1:]))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with TieredMemory() as store:
        answers = [" ".join([SENTENCE] * sentences) for sentences in (5, 14, 25)]
        count = store.count_tokens

        def row(name: str, run: Callable[[str], list[str]]) -> list[str]:
            return [name, *(f"{repeated(run(answer), count):.0%}" for answer in answers)]

        rows = [
            row("No memory", lambda answer: requests(lambda script: middleware(store, script, {}), answer))
        ]
        rows += [row(host, lambda answer, host=host: chat(host, store, answer)) for host in HOSTS]
        rows.append(
            row('placement="system"', lambda answer: chat("with_memory", store, answer, placement="system"))
        )
        print(f"The system prompt has {count(SYSTEM):,} tokens.")
        table(["Repeated, with answers of", *(f"{count(answer)} tokens" for answer in answers)], rows)


if __name__ == "__main__":
    main()
