"""How much of a chat's requests each provider would read from its cache, by the rule that it documents.

A chat has 20 turns and a system prompt of 1,500 tokens, and each turn recalls other facts. The providers' own
clients send the requests, to stand-ins on loopback.
"""

import argparse
import asyncio
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from benchmarks.common import table
from tests.adapters import providers
from tests.adapters.models import Script
from tiered_memory import TieredMemory

THINGS = [
    *("bicycle", "kayak", "passport", "violin", "stove", "camera", "tent", "laptop", "umbrella", "guitar"),
    *("ladder", "drill", "suitcase", "helmet", "piano", "printer", "sled", "toolbox", "blender", "projector"),
]
FACTS = [f"I keep my {thing} in locker {number}." for number, thing in enumerate(THINGS, 101)]
MESSAGES = [f"In which locker do I keep my {thing}?" for thing in THINGS]
SYSTEM = " ".join(f"Rule {number}: answer politely, and never guess." for number in range(137))
ANSWER = " ".join(["Here is some further advice, set out at length."] * 14)  # 154 tokens
RECALLED = 3  # the facts are so alike that the default would recall them all, on every turn
LEAST_CACHED = 1_024  # tokens
CLAUDE, OLDER_GPT, NEWER_GPT = providers.CLAUDE, "gpt-4o", "gpt-5.6-sol"

Ask = Callable[[str], object]
Count = Callable[[str], int]


class Prefix(NamedTuple):
    """A request up to the end of one of its parts."""

    text: str
    is_marked: bool
    role: str


def prefixes(request: dict[str, Any]) -> Iterator[Prefix]:
    text = ""
    for message in [{"role": "system", "content": request.get("system", [])}, *request["messages"]]:
        content = message["content"]
        for part in [{"text": content}] if isinstance(content, str) else content:
            text += f"\n{message['role']}: {part.get('text', '')}"
            yield Prefix(
                text, bool(part.keys() & {"cache_control", "prompt_cache_breakpoint"}), message["role"]
            )


def by_any_prefix(request: list[Prefix], cache: set[str], count: Count) -> int:
    """OpenAI before GPT-5.6: the longest start that was sent before, in steps of 128 tokens."""
    longest = max((os.path.commonprefix([request[-1].text, old]) for old in cache), key=len, default="")  # noqa: RUF071
    cache.add(request[-1].text)
    return count(longest) // 128 * 128


def by_breakpoints(request: list[Prefix], cache: set[str], count: Count) -> int:
    """GPT-5.6: read at a mark, or where an earlier request may have had its implicit one."""
    return _by_marks(
        request, cache, count, [each for each in request if each.is_marked or each.role == "user"]
    )


def by_looking_back(request: list[Prefix], cache: set[str], count: Count) -> int:
    """Claude: read at a mark, or within the 20 parts that end there."""
    near = (at for at in range(len(request)) if any(p.is_marked for p in request[at : at + 20]))
    return _by_marks(request, cache, count, [*(request[at] for at in near), *request[-20:]])


def _by_marks(request: list[Prefix], cache: set[str], count: Count, tried: list[Prefix]) -> int:
    """Written at the last three marks, and at the end of the request."""
    longest = max((each.text for each in tried if each.text in cache), key=len, default="")
    cache.update([request[-1].text, *[each.text for each in request if each.is_marked][-3:]])
    return count(longest)


RULES = {OLDER_GPT: by_any_prefix, NEWER_GPT: by_breakpoints, CLAUDE: by_looking_back}


def share_read(requests: list[dict[str, Any]], count: Count) -> float:
    """Of the tokens in the requests after the first."""
    cache: set[str] = set()
    sent = [list(prefixes(request)) for request in requests]
    read = [RULES[requests[0]["model"]](request, cache, count) for request in sent]
    return sum(size for size in read if size >= LEAST_CACHED) / sum(count(each[-1].text) for each in sent[1:])


def plain_sdk(store: TieredMemory, api: Any, model: str, options: dict[str, Any]) -> Ask:
    chat = store.conversation(**options)

    def ask(message: str) -> None:
        if model == CLAUDE:
            request = dict(messages=chat.messages(message, cache="anthropic"), system=SYSTEM)
        else:
            cache = "chat_completions" if model == NEWER_GPT else None
            request = dict(messages=chat.messages(message, system=SYSTEM, cache=cache))
        api.answer(request | {"model": model})
        chat.record(message, ANSWER)

    return ask


def middleware(store: TieredMemory, api: Any, model: str, options: dict[str, Any]) -> Ask:
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    stack = [lc.TieredMemoryMiddleware(store, **options)] if options else []
    stack += [AnthropicPromptCachingMiddleware()] * (model == CLAUDE)
    agent = create_agent(
        providers.langchain_model(api, model),
        system_prompt=SYSTEM,
        middleware=stack,
        checkpointer=InMemorySaver(),
    )
    return lambda message: agent.invoke({"messages": message}, {"configurable": {"thread_id": "one"}})


def with_memory(store: TieredMemory, api: Any, model: str, options: dict[str, Any]) -> Ask:
    llm = providers.langchain_model(api, model)
    llm = llm.bind(cache_control={"type": "ephemeral"}) if model == CLAUDE else llm
    prompt = ChatPromptTemplate([("system", SYSTEM), ("user", "{input}")])
    return lc.with_memory(prompt | llm, store, **options).invoke


def simple_engine(store: TieredMemory, api: Any, model: str, options: dict[str, Any]) -> Ask:
    llm, memory = providers.llama_index_model(api, model), li.TieredChatMemory(store, **options)
    return SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt=SYSTEM).chat


def function_agent(store: TieredMemory, api: Any, model: str, options: dict[str, Any]) -> Ask:
    llm, memory = (
        providers.llama_index_model(api, model, reuse_client=False),
        li.TieredChatMemory(store, **options),
    )
    agent = FunctionAgent(llm=llm, system_prompt=SYSTEM, streaming=False)

    async def run(message: str) -> None:
        await agent.run(message, memory=memory)

    return lambda message: asyncio.run(run(message))


# LlamaIndex's Anthropic client marks either a fixed number of messages or all of them, so it is left out.
HOSTS = {
    "conversation.messages": (plain_sdk, RULES),
    "TieredMemoryMiddleware": (middleware, RULES),
    "with_memory": (with_memory, RULES),
    "SimpleChatEngine": (simple_engine, [OLDER_GPT, NEWER_GPT]),
    "FunctionAgent": (function_agent, [OLDER_GPT, NEWER_GPT]),
}


def chat(host: Callable[..., Ask], model: str, store: TieredMemory, **options: Any) -> list[dict[str, Any]]:
    """Each request of one chat. With no options, it has no memory."""
    if options:
        store.remember(FACTS, scope=options["scope"])
    provider = providers.Anthropic if model == CLAUDE else providers.OpenAI
    with providers.serving(provider(Script(*[ANSWER] * len(MESSAGES)))) as api:
        ask = host(store, api, model, options and {"k": RECALLED, **options})
        for message in MESSAGES:
            ask(message)
    return api.requests


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    with TieredMemory() as store:

        def row(name: str, host: Callable[..., Ask], models: Any, **options: Any) -> list[str]:
            shares = dict.fromkeys(RULES, "")
            for model in models:
                scope = {} if name == "No memory" else {"scope": f"{name} {model}"}
                requests = chat(host, model, store, **scope, **options)
                shares[model] = f"{share_read(requests, store.count_tokens):.0%}"
            return [name, *shares.values()]

        rows = [row("No memory", middleware, RULES), *(row(name, *HOSTS[name]) for name in HOSTS)]
        rows.append(row('placement="system"', with_memory, RULES, placement="system"))
        table(["Read from the cache", *RULES], rows)


if __name__ == "__main__":
    main()
