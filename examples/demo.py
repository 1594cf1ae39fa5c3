"""Two people mention things in passing over three months. In a new process, they ask for ordinary things.

Their requests share no word with what they need. The chat models are stand-ins, so no API key is needed. The
store, the embedder and the reader are real.
"""

import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from datetime import UTC, datetime

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import BaseMessage, get_buffer_string

from langchain_tiered_memory import TieredMemoryMiddleware
from tiered_memory import TieredMemory

# Who chats, on which day, and each message with its answer.
CHATS = {
    ("alice", "2025-03-03"): {
        "Can you help me plan a dinner party?": "Gladly. Do you have any allergies?",
        "shellfish": "Then we'll leave out the prawns.",
        "What's 15% of 80?": "12.",
    },
    ("alice", "2025-03-20"): {
        "My laptop takes ages to boot.": "Try turning off some start-up programs.",
        "I live in Porto, so which plug adapter do I need for London?": "A type G adapter.",
    },
    ("lucía", "2025-04-02"): {
        "Soy vegetariana, ¿cuánto tiempo se dejan en remojo los garbanzos?": "Unas ocho horas.",
        "¿Quién pintó Las meninas?": "Velázquez.",
    },
    ("alice", "2025-04-11"): {
        "your answers are way too long. couple of sentences max please": "Understood.",
        "Write a haiku about snow.": "Soft hush on the roofs / one lamp holds its circle / no footprints yet",
    },
    ("alice", "2025-05-06"): {
        "We moved to Berlin last month. How do I get paint off a wooden floor?": "Warm soapy water first.",
    },
}
REQUESTS = [
    ("alice", "What should I cook tonight?"),
    ("alice", "Suggest somewhere nearby for a day out."),
    ("alice", "Who wrote Middlemarch?"),
    ("lucía", "¿Qué puedo cenar hoy?"),
    ("bob", "What should I cook tonight?"),
]
TODAY = "2025-06-02"


def store_on(day: str, folder: str) -> TieredMemory:
    return TieredMemory(folder, clock=lambda: datetime.fromisoformat(day).replace(hour=9, tzinfo=UTC))


def tell(folder: str) -> None:
    print("Alice and Lucía chat with a LangChain agent.")
    for (scope, day), turns in CHATS.items():
        print(f"\n  {scope.title()}, on {day}")
        with store_on(day, folder) as store:
            model = FakeListChatModel(responses=list(turns.values()))
            agent = create_agent(model, middleware=[TieredMemoryMiddleware(store=store, scope=scope)])
            thread: list[BaseMessage] = []
            for message, answer in turns.items():
                thread = agent.invoke({"messages": [*thread, message]})["messages"]
                print(f"    {message}\n        {answer}")


def ask(folder: str) -> None:
    with store_on(TODAY, folder) as store:
        print(f"\nOn {TODAY}, in a new process, this is known of them:\n")
        for scope in store.scopes():
            for fact in store.profile(scope=scope):
                print(f"  {scope.title()}'s {fact.kind}: {fact.text}")
        frameworks: dict[str, Callable[[TieredMemory, str, str], str]] = {
            "LangChain": langchain_prompt,
            "LlamaIndex": llama_index_prompt,
        }
        for name, prompt in frameworks.items():
            for scope, request in REQUESTS:
                print(f"\n{scope.title()} asks through {name}, and the model receives:\n")
                print(textwrap.indent(prompt(store, scope, request).strip(), "  | ", lambda line: True))


def langchain_prompt(store: TieredMemory, scope: str, request: str) -> str:
    prompts = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, _: object, messages: list[list[BaseMessage]], **kwargs: object) -> None:
            prompts.append(get_buffer_string(messages[0], human_prefix="user"))

    model = FakeListChatModel(responses=["..."], callbacks=[Listener()])
    memory = TieredMemoryMiddleware(store=store, scope=scope, remember=False)
    create_agent(model, middleware=[memory]).invoke({"messages": request})
    return prompts[0]


def llama_index_prompt(store: TieredMemory, scope: str, request: str) -> str:
    from llama_index.core.chat_engine import SimpleChatEngine
    from llama_index.core.llms import MockLLM

    from llama_index_tiered_memory import TieredChatMemory

    memory = TieredChatMemory(store=store, scope=scope, remember=False)
    engine = SimpleChatEngine.from_defaults(llm=MockLLM(), memory=memory)  # it answers with its prompt
    return str(engine.chat(request)).strip().removesuffix("assistant:")


if __name__ == "__main__":
    if sys.argv[1:]:
        ask(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            tell(folder)
            sys.stdout.flush()
            subprocess.run([sys.executable, __file__, folder], check=True)
