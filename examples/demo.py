"""Alice tells a LangChain chain something on Monday. On Friday, in a new process, LlamaIndex knows it.

The chat models are stand-ins, so no API key is needed. The store and the embedder are real.
"""

import os
import subprocess
import sys
import tempfile
import textwrap
from datetime import UTC, datetime, timedelta

from tiered_memory import TieredMemory

MONDAY = datetime(2025, 6, 2, 9, tzinfo=UTC)
BUDGET = 200


def monday(folder: str) -> None:
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate

    from langchain_tiered_memory import with_memory

    turns = {
        "I'm allergic to shellfish, so keep it out of any food you suggest.": "Understood.",
        "My laptop takes ages to boot.": "Try turning off some start-up programs.",
    }
    prompt = ChatPromptTemplate([("system", "You are a helpful assistant."), ("user", "{input}")])
    model = FakeListChatModel(responses=list(turns.values()))

    print(f"Monday: a LangChain chain, in process {os.getpid()}\n")
    with TieredMemory(folder, clock=lambda: MONDAY) as store:
        chain = with_memory(prompt | model | StrOutputParser(), store=store, scope="user:alice")
        for message in turns:
            print(f"  Alice: {message}\n  Model: {chain.invoke({'input': message})}")


def friday(folder: str) -> None:
    from llama_index.core.chat_engine import SimpleChatEngine
    from llama_index.core.llms import MockLLM

    from llama_index_tiered_memory import TieredChatMemory

    model = MockLLM()  # it answers with the prompt that it received

    print(f"\nFriday: a LlamaIndex chat engine, in process {os.getpid()}")
    with TieredMemory(folder, clock=lambda: MONDAY + timedelta(days=4)) as store:
        for name in ("Alice", "Bob"):
            memory = TieredChatMemory(
                store=store, scope=f"user:{name.lower()}", budget=BUDGET, remember=False
            )
            question = "What food should I cook tonight?"
            recalled = sum(store.count_tokens(message.content or "") for message in memory.get(question))
            prompt = str(SimpleChatEngine.from_defaults(llm=model, memory=memory).chat(question))
            print(f"\n  {name} asks, and the model receives:\n")
            print(textwrap.indent(prompt, "    | "))
            print(f"\n  Recalled for {name}: {recalled} of {BUDGET} tokens.", end=" ")
            print(f"The whole prompt: {store.count_tokens(prompt)} tokens.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for day in ("monday", "friday"):
            subprocess.run([sys.executable, __file__, day, folder], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        {"monday": monday, "friday": friday}[sys.argv[1]](sys.argv[2])
    else:
        main()
