"""Alice mentions things in passing over three months. Then, in a new process, she asks for ordinary things.

Her requests share no word with what they need. The chat models are stand-ins, so no API key is needed. The
store and the embedder are real.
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

CHATS = {
    "2025-03-03": {
        "Can you reword this email to the caterer? I'm allergic to shellfish and they keep forgetting.": (
            "Of course. Paste it in."
        ),
        "What's 15% of 80?": "12.",
    },
    "2025-03-20": {
        "My laptop takes ages to boot.": "Try turning off some start-up programs.",
        "I live in Porto, so which plug adapter do I need for London?": "A type G adapter.",
    },
    "2025-04-11": {
        "From now on, always answer in bullet points.": "- Understood.",
        "Write a haiku about snow.": (
            "- Soft hush on the roofs\n- one lamp holds its circle\n- no footprints yet"
        ),
    },
    "2025-05-06": {
        "We moved to Berlin last month. How do I get paint off a wooden floor?": "- Warm soapy water first.",
    },
}
REQUESTS = [
    "What should I cook tonight?",
    "Suggest somewhere nearby for a day out.",
    "Who wrote Middlemarch?",
]
TODAY = "2025-06-02"


def store_on(day: str, folder: str) -> TieredMemory:
    return TieredMemory(folder, clock=lambda: datetime.fromisoformat(day).replace(hour=9, tzinfo=UTC))


def tell(folder: str) -> None:
    print("Alice chats with a LangChain agent.")
    for day, turns in CHATS.items():
        print(f"\n  {day}")
        with store_on(day, folder) as store:
            model = FakeListChatModel(responses=list(turns.values()))
            agent = create_agent(model, middleware=[TieredMemoryMiddleware(store=store, scope="alice")])
            for message in turns:
                agent.invoke({"messages": message})
                print(f"    {message}")


def ask(folder: str) -> None:
    with store_on(TODAY, folder) as store:
        print(f"\nOn {TODAY}, in a new process, this is known of her:\n")
        for fact in store.profile(scope="alice"):
            print(f"  {fact.kind}: {fact.text}")
        frameworks: dict[str, Callable[[TieredMemory, str, str], str]] = {
            "LangChain": langchain_prompt,
            "LlamaIndex": llama_index_prompt,
        }
        for name, prompt in frameworks.items():
            for scope, request in [*(("alice", request) for request in REQUESTS), ("bob", REQUESTS[0])]:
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
